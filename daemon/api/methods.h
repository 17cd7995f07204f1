/* methods.h: every method, by name. */
#pragma once

#include "api/call.h"
#include "sched/sched.h"

/* Runs a method for a call whose services, options and transport are set. The call is answered, now or later. */
void methods_dispatch(struct call *call, struct str name);

/* inference.c: the methods that use a model. */
method_fn inference_load, inference_tokenize, inference_detokenize, inference_render, inference_complete,
    inference_chat, inference_score;

/* store_methods.c: the methods that manage stored models. */
method_fn store_methods_pull, store_methods_search, store_methods_discover, store_methods_import, store_methods_list,
    store_methods_inspect, store_methods_remove, store_methods_tag, store_methods_configure, store_methods_df,
    store_methods_check;

/* status.c: the methods about what is in memory. */
method_fn status_ps, status_unload;

/* Encodes one model as `ps` lists it. */
struct json_object *status_row(struct store *store, struct model_status model);

/* Encodes the devices as `info` lists them. */
struct json_object *status_devices(struct sched *sched);

/* forward.c: Sends a call on to a remote name's server, and takes it over. Its valid options were decoded as `request`.
 * `settings` are the name's, and include `remote`. */
MUST_USE int forward_call(struct call *call, const struct request *request, struct json_object *settings,
                          struct err *err);
