/* model_lookup.h: finds stored models by name in a result of `list`, and suggests names when none is found. */
#pragma once

#include "client/rpc.h"

/* The model that has this name, or NULL. */
const struct json_object *model_lookup_exact(const struct json_object *models, const char *name);

/* Drops the names that do not contain `part`, and the models that are left without a name. */
void model_lookup_filter(struct json_object *models, const char *part);

/* As rpc_call(), for the model `name`, a result of model_path_resolve(). */
MUST_USE int model_lookup_call(struct rpc *rpc, const char *method, const char *name, struct json_object *options,
                               struct json_object **ret);

/* As rpc_report(), after a request for the model `name`. If there is no such model, it adds what may have been meant.
 */
MUST_USE int model_lookup_report(struct rpc *rpc, const char *name, int status);
