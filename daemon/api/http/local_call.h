/* local_call.h: the transport by which a request over HTTP calls the same methods as RPC does. */
#pragma once

#include "api/call.h"

#include <sys/queue.h>

/* The calls that are open for one request. */
struct local_calls {
    struct services *services;
    uint64_t client, tenant; /* see call.h */
    LIST_HEAD(, local_call) each;
};

/* Any hook may be called before local_call_start() returns. Deltas and results are borrowed. */
struct local_call_hooks {
    void (*end)(void *owner, struct json_object *result, const struct err *err);
    void (*delta)(void *owner, struct json_object *delta);          /* only for a call with `stream` */
    void (*accept)(void *owner);                                    /* may be NULL, and may never be called */
    bool wants_scores, wants_pieces, keeps_partial, clamps_context; /* see call.h */
};

/* Consumes the options, which may be NULL. A worker may use them from the loop's next turn on, so by then nothing else
 * may hold a part of them. */
void local_call_start(struct local_calls *local_calls, const char *method, struct json_object *options,
                      struct local_call_hooks hooks, void *owner);

/* Cancels all the calls. Each still ends through its hook. */
void local_calls_stop(struct local_calls *local_calls);

/* Cancels all the calls, and no hook is called again. */
void local_calls_abandon(struct local_calls *local_calls);
