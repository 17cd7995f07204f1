/* model.h: pulls and inspects the model that the user named. `name` is a result of model_path_resolve(). */
#pragma once

#include "client/rpc.h"
#include "proto/hub_env.h"

/* The option `env`: a new map of this process's values for one of hub_env.h's lists. */
MUST_USE struct json_object *model_variables(const char *const *names, size_t count);

/* Imports the model with a progress bar, and gives the result of `import`. It takes ownership of `options`. */
MUST_USE int model_import(struct rpc *rpc, const char *name, struct json_object *options, struct json_object **ret);

/* Pulls the model with a progress bar, at up to `rate` bytes a second unless that is 0. Gives the result of `pull`. */
MUST_USE int model_pull(struct rpc *rpc, const char *name, int64_t rate, struct json_object **ret);

/* Gives the result of `inspect` for a model on the Hub. */
MUST_USE int model_inspect_remote(struct rpc *rpc, const char *name, struct json_object **ret);

/* Gives the result of `inspect`, after a pull if the model is missing. */
MUST_USE int model_inspect_or_pull(struct rpc *rpc, const char *name, struct json_object **ret);

/* The first 12 digits of the `id` in a result. */
struct short_id {
    char text[13];
};
struct short_id model_short_id(const char *id);
