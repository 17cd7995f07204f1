/* fields.h: from the fields of a body to the options of a method, which checks them. One table has each field of
 * OpenAI, llama-server and vLLM that could change an answer, and obeys or refuses it. No other field gets through, so a
 * client's own are ignored, and none can pin or requantize a model. */
#pragma once

#include "api/http/exchange.h"

/* Sets the exchange's model to the one that is named, or for NULL or "" to the fallback, which is the value of that
 * setting. A path is `not_found`, unless it is the fallback. */
MUST_USE int fields_choose_model(struct exchange *exchange, const char *name, const char *fallback, const char *setting,
                                 struct err *err);

enum { FIELDS_CHAT = 1, FIELDS_TEXT = 2, FIELDS_INFILL = 4 };

/* Adds to `options` what the fields ask on one of those routes, but for the model, a text's prompt and `stream`. It
 * also adds `n` and `include_reasoning`, which the route must take out. Faults go to the fields. Returns a map from
 * each option to the name of the field that it came from. */
struct json_object *fields_translate(struct options *fields, int route, struct json_object *options);

/* Returns a copy of a method's error, whose `param` names the client's field in place of the method's option. */
struct err fields_rename_param(const struct json_object *sources, const struct err *err);
