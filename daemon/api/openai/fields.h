/* fields.h: translates a body's fields into a method's options, which the method checks. One table obeys or refuses
 * each field of OpenAI, llama-server and vLLM that could change an answer. No other field gets through, so a client's
 * own fields are ignored, and no client can pin or requantize a model. */
#pragma once

#include "api/http/exchange.h"

/* Sets the exchange's model to `name`, or for NULL or "" to `fallback`, which is the value of `setting` in moed.conf. A
 * path is `not_found`, unless it is the fallback. */
MUST_USE int fields_choose_model(struct exchange *exchange, const char *name, const char *fallback, const char *setting,
                                 struct err *err);

/* Calls a method on the model `name`, or the default one, unless `fields` has recorded an error. Consumes the options.
 * Both they and `fields` may be NULL. The hooks are given the exchange. */
MUST_USE int fields_call(struct exchange *exchange, const char *name, const struct options *fields, const char *method,
                         struct json_object *options, struct local_call_hooks hooks, struct err *err);

enum { FIELDS_CHAT = 1, FIELDS_TEXT = 2, FIELDS_INFILL = 4 };

/* Adds to `options` what the fields ask for on one of those routes, except `model`, `prompt` and `stream`. It also adds
 * `n`, `echo` and `include_reasoning`, which the route must take out. Errors are recorded in `fields`. Returns a map
 * from each option to the name of the field that it came from. */
struct json_object *fields_translate(struct options *fields, int route, struct json_object *options);

/* Returns a copy of a method's error, whose `param` names the client's field in place of the method's option. The
 * longest key of `sources` that begins the `param` is replaced, so a key may be a path such as tools[0].function. */
struct err fields_rename_param(const struct json_object *sources, const struct err *err);

/* Fails the exchange with a method's error, renamed in that way. */
void fields_fail(struct exchange *exchange, const struct json_object *sources, const struct err *err);
