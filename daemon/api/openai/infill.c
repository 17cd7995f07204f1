#include "api/openai/openai.h"

#include "api/openai/fields.h"
#include "proto/util/mem.h"

#include <math.h>
#include <stdio.h>

enum { MAX_RESPONSE_FIELDS = 256 };

struct infill {
    struct exchange *exchange;
    struct json_object *wanted;  /* NULL, or the paths of the response's fields */
    struct json_object *sources; /* the result of fields_translate() */
    bool stream;
    size_t indent;     /* a line that is indented less ends the text */
    double max_ms;     /* the end of a line ends the text this long after the first token; 0 for never */
    uint64_t began_at; /* by uv_now() */

    struct buf text;
    size_t committed; /* the bytes of the text that can no longer be cut off */
    bool opens_line, cut;
};

static void infill_free(void *state)
{
    struct infill *infill = state;
    json_object_put(infill->wanted);
    json_object_put(infill->sources);
    buf_done(&infill->text);
    free(infill);
}

/* Advances `committed`, and returns whether the text ends there. `late` says that max_ms has passed. */
static bool commit_lines(struct infill *infill, bool late)
{
    while (infill->committed < infill->text.size) {
        const char *rest = infill->text.at + infill->committed;
        size_t left = infill->text.size - infill->committed, indent = strspn(rest, " \t");
        if (infill->opens_line && indent < infill->indent)
            return indent < left;
        const char *end = memchr(rest, '\n', left);
        infill->committed += end ? (size_t)(end + 1 - rest) : left;
        infill->opens_line = end != NULL;
        if (end && late)
            return true;
    }
    return false;
}

static void on_accept(void *owner)
{
    struct infill *infill = owner;
    if (infill->stream)
        exchange_allow_stream(infill->exchange);
}

static void on_delta(void *owner, struct json_object *delta)
{
    struct infill *infill = owner;
    if (infill->cut)
        return;
    uint64_t now = uv_now(infill->exchange->server->services->loop);
    size_t sent = infill->committed;
    infill->began_at = infill->began_at ?: now;
    buf_add(&infill->text, json_str(json_get(delta, "text")));
    infill->cut = commit_lines(infill, infill->max_ms > 0 && (double)(now - infill->began_at) > infill->max_ms);
    if (infill->stream && infill->committed > sent) {
        struct json_object *event = json_object_new_object();
        json_set(event, "content", json_from_str((struct str){ infill->text.at + sent, infill->committed - sent }));
        json_set_flag(event, "stop", false);
        on_accept(infill);
        exchange_send_event(infill->exchange, event);
    }
    if (infill->cut)
        local_calls_stop(&infill->exchange->local_calls);
}

static const char *join(char key[static 32], const char *stage, const char *measure)
{
    snprintf(key, 32, "%s%s", stage, measure);
    return key;
}

static void add_timings(struct json_object *timings, const char *stage, int64_t tokens, struct json_object *taken)
{
    double ms = json_object_get_double(taken);
    char key[32];
    json_set_integer(timings, join(key, stage, "_n"), tokens);
    json_set_number(timings, join(key, stage, "_ms"), ms);
    json_set_number(timings, join(key, stage, "_per_token_ms"), tokens > 0 ? ms / (double)tokens : 0);
    json_set_number(timings, join(key, stage, "_per_second"), ms > 0 ? 1000 * (double)tokens / ms : 0);
}

static struct json_object *encode_response(const struct infill *infill, struct json_object *result)
{
    struct json_object *usage = json_get(result, "usage"), *times = json_get(result, "timings");
    int64_t prompt = json_integer(usage, "prompt_tokens", 0), cached = json_integer(usage, "cached_tokens", 0);
    int64_t predicted = json_integer(usage, "completion_tokens", 0);
    size_t from = infill->stream ? infill->committed : 0, to = infill->cut ? infill->committed : infill->text.size;
    bool limited = infill->cut || strcmp(json_text(result, "finish_reason", ""), "length") == 0;

    struct json_object *response = json_object_new_object();
    json_set(response, "content", json_from_str((struct str){ buf_str(&infill->text).at + from, to - from }));
    json_set_text(response, "model", infill->exchange->model);
    json_set_flag(response, "stop", true);
    json_set_text(response, "stop_type", limited ? "limit" : "eos");
    json_set_flag(response, "truncated", false);
    json_set_integer(response, "tokens_evaluated", prompt);
    json_set_integer(response, "tokens_predicted", predicted);
    json_set_integer(response, "tokens_cached", prompt + MAX(predicted - 1, 0)); /* after this request */
    struct json_object *timings = json_add_object(response, "timings");
    json_set_integer(timings, "cache_n", cached);
    add_timings(timings, "prompt", prompt - cached, json_get(times, "prefill_ms"));
    add_timings(timings, "predicted", predicted, json_get(times, "decode_ms"));
    json_share(timings, "draft_n", times, "drafted_tokens");
    json_share(timings, "draft_n_accepted", times, "accepted_tokens");
    return response;
}

/* Consumes the response. A path such as "timings/prompt_n" becomes a key as it is. */
static struct json_object *pick_fields(struct json_object *response, struct json_object *paths)
{
    if (json_length(paths) == 0)
        return response;
    struct json_object *picked = json_object_new_object();
    for (size_t i = 0; i < json_length(paths); i++) {
        const char *path = json_str(json_item(paths, i)).at;
        bool nested = starts_with(path, "timings/");
        json_share(picked, path, nested ? json_get(response, "timings") : response,
                   nested ? path + strlen("timings/") : path);
    }
    json_object_put(response);
    return picked;
}

static void on_end(void *owner, struct json_object *result, const struct err *err)
{
    struct infill *infill = owner;
    if (err && !infill->cut) {
        fields_fail(infill->exchange, infill->sources, err);
    } else if (infill->stream) {
        exchange_send_event(infill->exchange, pick_fields(encode_response(infill, result), infill->wanted));
        exchange_end_stream(infill->exchange, NULL);
    } else {
        exchange_reply_json(infill->exchange, 200, pick_fields(encode_response(infill, result), infill->wanted));
    }
}

static struct str read_text(struct options *fields, const char *name)
{
    struct json_object *value = options_any(fields, name);
    if (value && !json_is_string(value))
        options_refuse(fields, name, "must be a string");
    return json_str(value);
}

static struct json_object *read_options(struct options *fields, struct json_object **ret_sources)
{
    struct json_object *options = json_object_new_object();
    AUTO_BUF struct buf before = { 0 };
    options_require(fields, "input_prefix");
    options_require(fields, "input_suffix");
    buf_add(&before, read_text(fields, "input_prefix"));
    buf_add(&before, read_text(fields, "prompt"));
    json_set(options, "prompt", json_from_str(buf_str(&before)));
    json_set(options, "suffix", json_from_str(read_text(fields, "input_suffix")));
    *ret_sources = fields_translate(fields, FIELDS_INFILL, options);
    if (json_integer(options, "max_tokens", 1) == 0) /* it fills the cache, and nobody waits for it */
        json_set_text(options, "priority", "background");
    json_set_flag(options, "stream", true);
    return options;
}

int infill_serve(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    struct options fields = { request->body };
    struct infill *infill = exchange->state = xcalloc(1, sizeof *infill);
    exchange->free_state = infill_free;
    infill->exchange = exchange;
    AUTO(json_object) *options = read_options(&fields, &infill->sources);
    infill->wanted = json_object_get(options_list(&fields, "response_fields"));
    infill->stream = options_flag(&fields, "stream", false);
    infill->indent = (size_t)MAX(options_number(&fields, "n_indent", 0, -1, INT_MAX), 0);
    infill->max_ms = options_number(&fields, "t_max_predict_ms", 0, -1, INFINITY);
    if (json_length(infill->wanted) > MAX_RESPONSE_FIELDS)
        options_refuse(&fields, "response_fields", "must have at most %d paths", MAX_RESPONSE_FIELDS);

    const char *name = options_text(&fields, "model"), *fallback = exchange->server->config->default_infill_model;
    if (fields.fault.code)
        return err_copy(err, &fields.fault);
    if (fields_choose_model(exchange, name, fallback, "default-infill-model", err) < 0)
        return -1;
    json_set_text(options, "model", exchange->model);
    struct local_call_hooks hooks = { on_end, on_delta, on_accept, .keeps_partial = true };
    local_call_start(&exchange->local_calls, "complete", TAKE(options), hooks, infill);
    return 0;
}
