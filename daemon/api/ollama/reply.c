/* Answers /api/chat and /api/generate, whole or as lines of JSON. */
#include "api/ollama/ollama.h"

#include "api/openai/fields.h"
#include "sched/sched.h"
#include "store/store.h"

#include <math.h>

struct ollama_reply {
    struct exchange *exchange;
    struct json_object *sources;
    bool chat, stream;
    const char *done_reason; /* "load" or "unload" for a request with no prompt, and otherwise NULL */
    uint64_t started_ns;
};

static void ollama_reply_free(void *state)
{
    struct ollama_reply *reply = state;
    json_object_put(reply->sources);
    free(reply);
}

/* Arguments are an object here, so a call can only come whole. */
static struct json_object *encode_calls(const struct json_object *calls)
{
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < json_length(calls); i++) {
        const struct json_object *call = json_item(calls, i), *given = json_get(call, "function");
        struct json_object *encoded = json_set_text(NULL, "id", json_text(call, "id", "")), *arguments = NULL;
        struct json_object *function = json_add_object(encoded, "function");
        json_set_integer(function, "index", json_integer(call, "index", (int64_t)i));
        json_share(function, "name", given, "name");
        struct err ignored;
        bool parsed = json_parse(json_str(json_get(given, "arguments")), &arguments, &ignored) == 0;
        json_set(function, "arguments", parsed ? arguments : json_object_new_object());
        json_object_array_add(list, encoded);
    }
    return list;
}

/* `parts` is a delta, a message or the result of `complete`. It may be NULL. */
static struct json_object *encode_line(const struct ollama_reply *reply, const struct json_object *parts, bool done)
{
    struct json_object *line = json_set_text(NULL, "model", reply->exchange->model);
    json_set(line, "created_at", ollama_encode_time(time(NULL)));
    struct json_object *holder =
        reply->chat ? json_set_text(json_add_object(line, "message"), "role", "assistant") : line;
    json_set(holder, reply->chat ? "content" : "response",
             json_from_str(json_str(json_get(parts, "content") ?: json_get(parts, "text"))));
    json_share(holder, "thinking", parts, "reasoning_content");
    if (json_get(parts, "tool_calls"))
        json_set(holder, "tool_calls", encode_calls(json_get(parts, "tool_calls")));
    return json_set_flag(line, "done", done);
}

/* Clients divide by these, so none is 0. */
static void set_duration(struct json_object *line, const char *key, double ms)
{
    json_set_integer(line, key, (int64_t)fmax(ms * 1e6, 1));
}

static void add_figures(const struct ollama_reply *reply, struct json_object *line, const struct json_object *result)
{
    const struct json_object *usage = json_get(result, "usage"), *timings = json_get(result, "timings");
    json_set_text(line, "done_reason",
                  text_equal(json_text(result, "finish_reason", ""), "length") ? "length" : "stop");
    set_duration(line, "total_duration", (double)(uv_hrtime() - reply->started_ns) / 1e6);
    set_duration(line, "load_duration", json_number(timings, "load_ms", 0));
    json_share(line, "prompt_eval_count", usage, "prompt_tokens");
    set_duration(line, "prompt_eval_duration", json_number(timings, "prefill_ms", 0));
    json_share(line, "eval_count", usage, "completion_tokens");
    set_duration(line, "eval_duration", json_number(timings, "decode_ms", 0));
    json_share(line, "notice", result, "notice");
}

static void on_delta(void *owner, struct json_object *delta)
{
    struct ollama_reply *reply = owner;
    exchange_send_event(reply->exchange, encode_line(reply, delta, false));
}

/* Ollama's package parses every line, so a blank one cannot keep a stream alive. */
static void on_heartbeat(void *state)
{
    on_delta(state, NULL);
}

static void on_accept(void *owner)
{
    struct ollama_reply *reply = owner;
    if (reply->stream)
        exchange_allow_stream(reply->exchange);
}

static void on_end(void *owner, struct json_object *result, const struct err *err)
{
    struct ollama_reply *reply = owner;
    if (err) {
        fields_fail(reply->exchange, reply->sources, err);
        return;
    }
    struct json_object *line = encode_line(reply, reply->stream ? NULL : json_get(result, "message") ?: result, true);
    if (reply->done_reason)
        json_set_text(line, "done_reason", reply->done_reason);
    else
        add_figures(reply, line, result);
    if (reply->stream) {
        exchange_send_event(reply->exchange, line);
        exchange_end_stream(reply->exchange, NULL);
    } else {
        exchange_reply_json(reply->exchange, 200, line);
    }
}

/* `unload` would end other clients' requests, and undo the owner's pin. */
static bool is_in_use(struct services *services, const char *name)
{
    struct resolved_model resolved;
    struct err ignored;
    if (store_resolve(services->store, name, &resolved, &ignored) < 0)
        return false;
    bool in_use = false;
    struct model_status model;
    for (int i = 0; sched_model_at(services->sched, i, &model); i++)
        in_use |= text_equal(model.key, resolved.key) && (model.pinned || model.requests > 0);
    resolved_done(&resolved);
    return in_use;
}

static int start(struct exchange *exchange, struct chat_body *body, bool chat, const char *method, struct err *err)
{
    bool has_prompt = !text_equal(method, "load"), stream = options_flag(&body->given, "stream", true) && has_prompt;
    double keep_alive = ollama_read_keep_alive(body);
    struct json_object *options;
    if (chat_body_translate(body, exchange, text_equal(method, "chat") ? FIELDS_CHAT : FIELDS_TEXT, &options, err) < 0)
        return -1;
    if (text_equal(method, "complete"))
        json_set(options, "prompt", json_from_str(json_str(json_get(body->given.map, "prompt"))));
    json_set_flag(options, "stream", stream);

    /* A model that is in use gets a keep_alive of 0 instead, and leaves when it is idle and not pinned. */
    if (!has_prompt && keep_alive == 0 && !is_in_use(exchange->server->services, exchange->model))
        method = "unload";
    else if (!isnan(keep_alive))
        json_set_number(options, "keep_alive", keep_alive);

    struct ollama_reply *reply = exchange->state = xcalloc(1, sizeof *reply);
    *reply = (struct ollama_reply){ exchange, json_object_get(body->sources), chat, stream, .started_ns = uv_hrtime() };
    if (!has_prompt)
        reply->done_reason = keep_alive == 0 ? "unload" : "load";
    exchange->free_state = ollama_reply_free;
    exchange->send_heartbeat = on_heartbeat;
    struct local_call_hooks hooks = { on_end, on_delta, on_accept, .clamps_context = true };
    local_call_start(&exchange->local_calls, method, options, hooks, reply);
    return 0;
}

int ollama_chat(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    AUTO_CHAT_BODY struct chat_body body = chat_body_of(request->body);
    return start(exchange, &body, true, ollama_read_chat(&body), err);
}

int ollama_generate(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    AUTO_CHAT_BODY struct chat_body body = chat_body_of(request->body);
    return start(exchange, &body, false, ollama_read_generate(&body), err);
}
