/* Errors as Anthropic reports them. */
#include "api/anthropic/anthropic.h"

static const char *type_of(unsigned status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    default:
        return status < 500 ? "invalid_request_error" : "api_error";
    }
}

static struct json_object *encode_error(struct http_error error)
{
    struct json_object *inner = json_set_text(NULL, "type", type_of(error.status));
    return json_set(json_set_text(NULL, "type", "error"), "error", json_set_text(inner, "message", error.message));
}

/* Claude Code compacts its conversation when it reads these words. A prompt that just fills the context is too long as
 * well, since it leaves no room for a reply. */
static char *describe_overflow(const struct err *err)
{
    if (!err->limit)
        return xformat("prompt is too long: %s", err->msg);
    return xformat("prompt is too long: %u tokens > %u maximum", err->have, err->limit - (err->have == err->limit));
}

static struct json_object *encode_failure(const struct err *err, UNUSED const char *model, unsigned *ret_status)
{
    struct http_error error = http_error_of(err);
    AUTO_FREE char *reworded = err->code == ERR_CONTEXT_OVERFLOW ? describe_overflow(err) : NULL;
    error.message = reworded ?: error.message;
    *ret_status = error.status;
    return encode_error(error);
}

const struct http_api ANTHROPIC_API = { encode_error, encode_failure, .event_name_key = "type",
                                        .key_header = "x-api-key" };
