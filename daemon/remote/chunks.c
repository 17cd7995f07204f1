#include "remote/chunks.h"

#include "proto/util/mem.h"

enum { SHOWN_BYTES = 600 };

static enum err_code code_of(long status, const char *message)
{
    if (status == 401 || status == 403)
        return ERR_UNAUTHORIZED;
    if (status == 429 || status == 503)
        return ERR_BUSY;
    if (status < 400 || status >= 500 || status == 404)
        return status == 404 ? ERR_NOT_FOUND : ERR_NETWORK;
    bool overflows =
        strstr(message, "context length") || strstr(message, "context size") || strstr(message, "model length");
    return overflows ? ERR_CONTEXT_OVERFLOW : ERR_INVALID_REQUEST;
}

/* Servers report errors as {error: {message}}, {error: text}, {message} or {detail}. */
static int refuse(long status, struct json_object *body, struct err *err)
{
    const char *other = json_text(body, "error", json_text(body, "message", json_text(body, "detail", "no reason")));
    const char *message = json_text(json_get(body, "error"), "message", other);
    struct str shown = { message, str_valid_utf8((struct str){ message, strnlen(message, SHOWN_BYTES) }) };
    enum err_code code = code_of(status, message);
    return err_set(err, code, "status %ld, %.*s%s", status, STR_ARGS(shown),
                   code == ERR_UNAUTHORIZED ? "; check the setting remote-key"
                   : code == ERR_NOT_FOUND  ? "; check the settings remote and remote-model"
                                            : "");
}

int chunks_error_response(long status, struct str body, struct err *err)
{
    AUTO(json_object) *parsed = NULL;
    return refuse(status, json_parse(body, &parsed, err) == 0 ? parsed : NULL, err);
}

static void keep(struct chunks *chunks, struct buf *part, struct json_object *text)
{
    buf_add(part, json_str(text));
    chunks->kept += json_str(text).size;
}

/* Returns the tool call that a fragment continues, or NULL if it begins one. Fragments should carry the index of their
 * call, but some servers number none, give all the same number, or give the tool's position in the request. */
static struct chunked_call *find_call(const struct chunks *chunks, struct json_object *piece)
{
    bool numbered = json_get(piece, "index"), named = *json_text(json_get(piece, "function"), "name", "");
    struct str id = json_str(json_get(piece, "id"));
    for (size_t i = chunks->call_count; i-- > 0;) {
        struct chunked_call *call = &chunks->calls[i];
        if (numbered && call->index != json_integer(piece, "index", 0))
            continue;
        bool other = id.size > 0 && call->id.size > 0 ? !str_equal(id, buf_str(&call->id)) : !numbered;
        return named && other ? NULL : call;
    }
    return NULL;
}

static int add_call(struct chunks *chunks, struct json_object *piece, struct err *err)
{
    struct json_object *function = json_get(piece, "function");
    struct chunked_call *call = find_call(chunks, piece);
    if (!call) {
        if (!(json_get(piece, "id") || json_get(function, "name")) || chunks->call_count == CHUNKS_MAX_CALLS)
            return err_set(err, ERR_NETWORK, "its tool calls are out of order, or over %d", CHUNKS_MAX_CALLS);
        GROW(chunks->calls, chunks->call_capacity, chunks->call_count + 1);
        call = &chunks->calls[chunks->call_count++];
        *call = (struct chunked_call){ json_integer(piece, "index", 0) };
    }
    if (call->id.size == 0)
        keep(chunks, &call->id, json_get(piece, "id"));
    if (!str_equal(buf_str(&call->name), json_str(json_get(function, "name"))))
        keep(chunks, &call->name, json_get(function, "name"));
    keep(chunks, &call->arguments, json_get(function, "arguments"));
    return 0;
}

static int add_event(struct chunks *chunks, struct str event, struct err *err)
{
    AUTO(json_object) *chunk = NULL;
    if (event.size == 0 || str_is(event, "[DONE]\n"))
        return 0;
    if (json_parse(event, &chunk, err) < 0)
        return err_set(err, ERR_NETWORK, "one of its events is not JSON");
    if (json_get(chunk, "error"))
        return refuse(json_integer(json_get(chunk, "error"), "code", 500), chunk, err);
    if (json_get(chunk, "usage")) {
        json_object_put(chunks->usage);
        chunks->usage = json_object_get(json_get(chunk, "usage"));
    }
    struct json_object *choice = json_item(json_get(chunk, "choices"), 0), *delta = json_get(choice, "delta");
    keep(chunks, &chunks->content, delta ? json_get(delta, "content") : json_get(choice, "text"));
    keep(chunks, &chunks->reasoning, json_get(delta, "reasoning_content") ?: json_get(delta, "reasoning"));
    for (size_t i = 0; i < json_length(json_get(delta, "tool_calls")); i++)
        if (add_call(chunks, json_item(json_get(delta, "tool_calls"), i), err) < 0)
            return -1;
    const char *reason = json_text(choice, "finish_reason", "");
    if (strcmp(reason, "abort") == 0 || strcmp(reason, "error") == 0) /* vLLM and SGLang then end as if all were well */
        return err_set(err, ERR_INTERRUPTED, "it broke off its reply with \"%s\"; ask again", reason);
    if (!chunks->finish_reason && *reason)
        chunks->finish_reason = xstrdup(reason);
    return 0;
}

/* An empty line ends an event. Comments, and fields other than `data`, are passed over. */
static int end_line(struct chunks *chunks, struct err *err)
{
    static const char FIELD[] = "data:";
    AUTO_BUF struct buf whole = chunks->line;
    chunks->line = (struct buf){ 0 };
    struct str line = buf_str(&whole);
    line.size -= line.size > 0 && line.at[line.size - 1] == '\r';
    if (starts_with(line.at, FIELD)) {
        size_t skipped = strlen(FIELD) + (line.at[strlen(FIELD)] == ' ');
        buf_add(&chunks->event, (struct str){ line.at + skipped, line.size - skipped });
        buf_add(&chunks->event, str_of("\n"));
    }
    if (line.size > 0)
        return 0;
    AUTO_BUF struct buf event = chunks->event;
    chunks->event = (struct buf){ 0 };
    return add_event(chunks, buf_str(&event), err);
}

int chunks_add(struct chunks *chunks, struct str bytes, struct err *err)
{
    for (const char *at = bytes.at, *end = at + bytes.size; at < end;) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        buf_add(&chunks->line, (struct str){ at, (size_t)((newline ?: end) - at) });
        if (chunks->line.size + chunks->event.size > CHUNKS_MAX_BYTES || chunks->kept > CHUNKS_MAX_BYTES)
            return err_set(err, ERR_NETWORK, "its answer is over the limit of %d MiB", CHUNKS_MAX_BYTES >> 20);
        if (newline && end_line(chunks, err) < 0)
            return -1;
        at = newline ? newline + 1 : end;
    }
    return 0;
}

void chunks_done(struct chunks *chunks)
{
    for (size_t i = 0; i < chunks->call_count; i++) {
        buf_done(&chunks->calls[i].id);
        buf_done(&chunks->calls[i].name);
        buf_done(&chunks->calls[i].arguments);
    }
    free(chunks->calls);
    free(chunks->finish_reason);
    json_object_put(chunks->usage);
    buf_done(&chunks->content);
    buf_done(&chunks->reasoning);
    buf_done(&chunks->line);
    buf_done(&chunks->event);
}
