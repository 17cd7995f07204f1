/* Errors as OpenAI reports them. Agents match on the status, the code and the first words of the message. */
#include "api/openai/openai.h"

#include "proto/util/mem.h"

static struct json_object *encode_error(struct http_error error)
{
    struct json_object *body = json_object_new_object(), *inner = json_add_object(body, "error");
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
    case ERR_UNAUTHORIZED: /* a remote server has refused moed's key, not the client's */
        return (struct http_error){ 502, err_code_name(err->code) };
    case ERR_OUT_OF_MEMORY:
    case ERR_INTERRUPTED:
        return (struct http_error){ 503, err_code_name(err->code) };
    default:
        return (struct http_error){ 500, err_code_name(err->code) };
    }
}

static char *describe_overflow(const struct err *err)
{
    if (!err->limit)
        return xformat("This model's maximum context length is exceeded: %s", err->msg);
    return xformat("This model's maximum context length is %u tokens. However, your messages resulted in %u tokens. "
                   "Please reduce the length of the messages, leaving room for a reply.",
                   err->limit, err->have);
}

static struct json_object *encode_failure(const struct err *err, const char *model, unsigned *ret_status)
{
    struct http_error error = translate(err);
    AUTO_FREE char *param = err_span_text(err, err->param);
    if (param && err->code == ERR_NETWORK) /* a media link failed; it is the client's, and clients retry a 502 */
        error = (struct http_error){ 400, "invalid_image_url" };
    AUTO_FREE char *reworded = NULL;
    if (err->code == ERR_CONTEXT_OVERFLOW)
        reworded = describe_overflow(err);
    if (err->code == ERR_NOT_FOUND && model)
        reworded = xformat("The model `%.300s` does not exist or you do not have access to it: %s", model, err->msg);
    error.message = reworded ?: err->msg;
    error.param = error.param ?: param;
    *ret_status = error.status;
    return encode_error(error);
}

const struct http_api OPENAI_API = { .encode_error = encode_error, .encode_failure = encode_failure };
