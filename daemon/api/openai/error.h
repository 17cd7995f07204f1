/* error.h: an error as OpenAI reports it. Agents match on its status, its code and its first words. */
#pragma once

#include "base/json.h"

struct http_error {
    unsigned status;
    const char *code; /* may be NULL */
    const char *message;
    const char *param; /* may be NULL */
};

/* {error: {message, type, param, code}} */
struct json_object *openai_error_body(struct http_error error);

/* The same for the failure of a method. `model` is the name that the request gave, or NULL. */
struct json_object *openai_error_of_err(const struct err *err, const char *model, unsigned *ret_status);
