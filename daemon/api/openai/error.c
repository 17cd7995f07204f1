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
    struct http_error error = http_error_of(err);
    AUTO_FREE char *param = err_span_text(err, err->param);
    AUTO_FREE char *reworded = NULL;
    if (err->code == ERR_CONTEXT_OVERFLOW)
        reworded = describe_overflow(err);
    if (err->code == ERR_NOT_FOUND && model)
        reworded = xformat("The model `%.300s` does not exist or you do not have access to it: %s", model, err->msg);
    error.message = reworded ?: err->msg;
    error.param = err->code == ERR_CONTEXT_OVERFLOW ? "messages" : param;
    *ret_status = error.status;
    return encode_error(error);
}

static struct json_object *encode_response_failure(const struct err *err, const char *model, unsigned *ret_status)
{
    struct json_object *body = encode_failure(err, model, ret_status);
    if (err->code == ERR_CONTEXT_OVERFLOW)
        json_set_text(json_get(body, "error"), "param", "input");
    return body;
}

const struct http_api OPENAI_API = { encode_error, encode_failure };
const struct http_api RESPONSES_API = { encode_error, encode_response_failure, .event_name_key = "type" };
