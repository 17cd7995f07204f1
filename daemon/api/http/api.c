#include "api/http/api.h"

#include <inttypes.h>
#include <time.h>

const struct http_error HTTP_UNREADABLE_CALL = { 500, "unreadable_tool_call",
                                                 "The model wrote a tool call that cannot be read; ask again" };

static struct http_error classify(const struct err *err)
{
    switch (err->code) {
    case ERR_INVALID_REQUEST:
        return (struct http_error){ 400 };
    case ERR_UNSUPPORTED:
        return (struct http_error){ 400, "unsupported" };
    case ERR_CONTEXT_OVERFLOW:
        return (struct http_error){ 400, "context_length_exceeded" };
    case ERR_NOT_FOUND:
        return (struct http_error){ 404, "model_not_found" };
    case ERR_BUSY:
        return (struct http_error){ 429, "rate_limit_exceeded" };
    case ERR_NETWORK:
        if (err->param.size) /* a media link failed; it is the client's, and clients retry a 502 */
            return (struct http_error){ 400, "invalid_image_url" };
        return (struct http_error){ 502, err_code_name(err->code) };
    case ERR_UNAUTHORIZED: /* a remote server has refused moed's key, not the client's */
        return (struct http_error){ 502, err_code_name(err->code) };
    case ERR_OUT_OF_MEMORY:
    case ERR_INTERRUPTED:
        return (struct http_error){ 503, err_code_name(err->code) };
    default:
        return (struct http_error){ 500, err_code_name(err->code) };
    }
}

struct http_error http_error_of(const struct err *err)
{
    struct http_error error = classify(err);
    error.message = err->msg;
    return error;
}

char *http_new_id(const char *prefix)
{
    static unsigned count;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return xformat("%s%016" PRIx64 "%08x", prefix, (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec, count++);
}
