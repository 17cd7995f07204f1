/* fields.h: from the fields of a body to the options of a method, which checks them. Only those that are named here
 * get through, so a client's own are passed over, and none can pin or requantize a model. */
#pragma once

#include "api/http/exchange.h"

/* Sets the exchange's model to the one that is named, or for NULL or "" to the fallback, which is the value of that
 * setting. A path is `not_found`, unless it is the fallback. */
MUST_USE int fields_choose_model(struct exchange *exchange, const char *name, const char *fallback, const char *setting,
                                 struct err *err);

/* Adds the options for sampling. The limit on the reply is the first of these fields that is there. */
void fields_add_sampling(struct json_object *options, const struct json_object *body, const char *limit,
                         const char *other_limit);

/* Each adds the options of its method but for the model, the prompt and sampling. Faults go to the fields. */
void fields_add_chat(struct json_object *options, struct options *fields);
void fields_add_text(struct json_object *options, struct options *fields);
