#include "api/openai/error.h"

#include "api/http/body.h"
#include "api/openai/fields.h"
#include "proto/util/mem.h"

#include <stdio.h>

struct json_object *openai_error_body(struct http_error error)
{
    struct json_object *body = json_object_new_object(), *inner = body_add_object(body, "error");
    json_set_text(inner, "message", error.message);
    json_set_text(inner, "type",
                  error.status == 429  ? "rate_limit_error"
                  : error.status < 500 ? "invalid_request_error"
                                       : "server_error");
    json_set_text(inner, "param", error.param);
    json_set_text(inner, "code", error.code);
    return body;
}

static struct http_error translate(const struct err *err)
{
    switch (err->code) {
    case ERR_INVALID_REQUEST:
        return (struct http_error){ 400 };
    case ERR_UNSUPPORTED:
        return (struct http_error){ 400, "unsupported" };
    case ERR_CONTEXT_OVERFLOW:
        return (struct http_error){ 400, "context_length_exceeded", .param = "messages" };
    case ERR_NOT_FOUND:
        return (struct http_error){ 404, "model_not_found" };
    case ERR_BUSY:
        return (struct http_error){ 429, "rate_limit_exceeded" };
    case ERR_NETWORK:
    case ERR_UNAUTHORIZED: /* it is moed that another server has turned away */
        return (struct http_error){ 502, err_code_name(err->code) };
    case ERR_OUT_OF_MEMORY:
    case ERR_INTERRUPTED:
        return (struct http_error){ 503, err_code_name(err->code) };
    default:
        return (struct http_error){ 500, err_code_name(err->code) };
    }
}

static char *reword_overflow(const char *message)
{
    char tokens[16], context[16];
    if (sscanf(message, "the prompt has %15[0-9] tokens and the context holds %15[0-9]", tokens, context) != 2)
        return xformat("This model's maximum context length is exceeded: %s", message);
    return xformat("This model's maximum context length is %s tokens. However, your messages resulted in %s tokens. "
                   "Please reduce the length of the messages, leaving room for a reply.",
                   context, tokens);
}

/* A method's complaint about a medium begins with the place of its part. */
static char *find_part(const char *message)
{
    int size = 0;
    sscanf(message, "messages[%*[0-9]].content[%*[0-9]]:%n", &size);
    return size ? xstrndup(message, (size_t)size - 1) : NULL;
}

/* One about an option begins with its name, or with a place inside it. */
static char *find_param(const char *message)
{
    size_t size = strcspn(message, " :");
    bool named = starts_with(message + size, " must ") || fields_has((struct str){ message, strcspn(message, " :[") });
    return named ? xstrndup(message, size) : NULL;
}

struct json_object *openai_error_of_err(const struct err *err, const char *model, unsigned *ret_status)
{
    struct http_error error = translate(err);
    AUTO_FREE char *param = find_part(err->msg);
    if (param && err->code == ERR_NETWORK) /* the link is the caller's, and clients would retry a 502 */
        error = (struct http_error){ 400, "invalid_image_url" };
    if (!param && (err->code == ERR_INVALID_REQUEST || err->code == ERR_UNSUPPORTED))
        param = find_param(err->msg);
    AUTO_FREE char *reworded = NULL;
    if (err->code == ERR_CONTEXT_OVERFLOW)
        reworded = reword_overflow(err->msg);
    if (err->code == ERR_NOT_FOUND && model)
        reworded = xformat("The model `%.300s` does not exist or you do not have access to it: %s", model, err->msg);
    error.message = reworded ?: err->msg;
    error.param = error.param ?: param;
    *ret_status = error.status;
    return openai_error_body(error);
}
