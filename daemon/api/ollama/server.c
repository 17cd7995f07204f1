/* Ollama's errors, what its server says about itself, and the routes that stay off HTTP. */
#include "api/ollama/ollama.h"

#include <time.h>

/* Clients compare this with the releases of Ollama that brought the features which they need. */
#define API_VERSION "0.24.0"

static struct json_object *encode_error(struct http_error error)
{
    return json_set_text(NULL, "error", error.message);
}

static struct json_object *encode_failure(const struct err *err, const char *model, unsigned *ret_status)
{
    struct http_error error = http_error_of(err);
    AUTO_FREE char *reworded =
        err->code == ERR_NOT_FOUND && model ? xformat("model '%.300s' not found: %s", model, err->msg)
        : err->code == ERR_CONTEXT_OVERFLOW ? xformat("the input length exceeds the context length: %s", err->msg)
                                            : NULL;
    error.message = reworded ?: error.message;
    *ret_status = error.status;
    return encode_error(error);
}

const struct http_api OLLAMA_API = { encode_error, encode_failure, .ndjson = true };

struct json_object *ollama_encode_time(int64_t seconds)
{
    struct tm parts = { 0 };
    char text[64];
    gmtime_r(&(time_t){ seconds }, &parts);
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_object_new_string(text);
}

/* Clients look for these very words. */
int ollama_root(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    struct buf text = { 0 };
    buf_add(&text, str_of("Ollama is running"));
    exchange_reply(exchange, 200, "text/plain; charset=utf-8", &text);
    return 0;
}

int ollama_version(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    exchange_reply_json(exchange, 200, json_set_text(json_set_text(NULL, "version", API_VERSION), "moed", MOE_VERSION));
    return 0;
}

/* A name is put into a command only if a shell would take it as one plain word. */
static const char *shown_name(const struct route_request *request, const char *key, const char *placeholder)
{
    static const char PLAIN[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/:@";
    const char *name = json_text(request->body, key, "");
    if (!*name) /* the older key, which Ollama's own client still sends */
        name = json_text(request->body, "name", "");
    size_t size = strspn(name, PLAIN);
    return size > 0 && size < 300 && !name[size] && *name != '-' ? name : placeholder;
}

/* Consumes the remedy. */
static int refuse(const char *what, char *remedy, struct err *err)
{
    err_write(err, ERR_UNSUPPORTED, "moed does not %s models over HTTP; on its machine, run %s", what, remedy);
    free(remedy);
    return -1;
}

int ollama_refuse_pull(UNUSED struct exchange *exchange, const struct route_request *request, struct err *err)
{
    const char *name = shown_name(request, "model", "MODEL");
    bool in_library = !strchr(name, '/') && !text_equal(name, "MODEL");
    return refuse("pull", xformat("`moe pull %s%s`", in_library ? "ollama://" : "", name), err);
}

int ollama_refuse_delete(UNUSED struct exchange *exchange, const struct route_request *request, struct err *err)
{
    return refuse("delete", xformat("`moe rm %s`", shown_name(request, "model", "MODEL")), err);
}

int ollama_refuse_copy(UNUSED struct exchange *exchange, const struct route_request *request, struct err *err)
{
    const char *source = shown_name(request, "source", "MODEL");
    return refuse("copy", xformat("`moe tag %s %s`", source, shown_name(request, "destination", "NAME")), err);
}

int ollama_refuse_create(UNUSED struct exchange *exchange, const struct route_request *request, struct err *err)
{
    const char *from = shown_name(request, "from", "MODEL"), *name = shown_name(request, "model", "NAME");
    return refuse("create", xformat("`moe tag %s %s`, and then `moe configure %s`", from, name, name), err);
}
