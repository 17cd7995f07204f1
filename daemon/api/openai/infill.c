#include "api/openai/infill.h"

#include "api/http/body.h"
#include "api/openai/fields.h"
#include "base/mem.h"

#include <math.h>
#include <stdio.h>

enum { MAX_RESPONSE_FIELDS = 256 };

struct gap {
    struct exchange *exchange;
    struct json_object *wanted;  /* NULL, or the paths of the response's fields */
    struct json_object *sources; /* as fields_translate() gives */
    bool stream;
    size_t indent;     /* a line with less ends the text */
    double most_ms;    /* so does the end of a line, this long after the first token; 0 for never */
    uint64_t began_at; /* by uv_now() */

    struct buf text;
    size_t settled; /* so much of it will stay */
    bool opens_line, cut;
};

static void gap_free(void *state)
{
    struct gap *gap = state;
    json_object_put(gap->wanted);
    json_object_put(gap->sources);
    buf_done(&gap->text);
    free(gap);
}

/* Moves `settled` on. Returns whether the text ends there. */
static bool settle(struct gap *gap, bool late)
{
    while (gap->settled < gap->text.size) {
        const char *rest = gap->text.at + gap->settled;
        size_t left = gap->text.size - gap->settled, indent = strspn(rest, " \t");
        if (gap->opens_line && indent < gap->indent)
            return indent < left;
        const char *end = memchr(rest, '\n', left);
        gap->settled += end ? (size_t)(end + 1 - rest) : left;
        gap->opens_line = end != NULL;
        if (end && late)
            return true;
    }
    return false;
}

static void on_accept(void *owner)
{
    struct gap *gap = owner;
    if (gap->stream)
        exchange_allow_stream(gap->exchange);
}

static void on_delta(void *owner, struct json_object *delta)
{
    struct gap *gap = owner;
    if (gap->cut)
        return;
    uint64_t now = uv_now(gap->exchange->site->services->loop);
    size_t sent = gap->settled;
    gap->began_at = gap->began_at ?: now;
    buf_add(&gap->text, json_str(json_get(delta, "text")));
    gap->cut = settle(gap, gap->most_ms > 0 && (double)(now - gap->began_at) > gap->most_ms);
    if (gap->stream && gap->settled > sent) {
        struct json_object *event = json_object_new_object();
        json_set(event, "content", json_from_str((struct str){ gap->text.at + sent, gap->settled - sent }));
        json_set_flag(event, "stop", false);
        on_accept(gap);
        exchange_send_event(gap->exchange, event);
    }
    if (gap->cut)
        errands_stop(&gap->exchange->errands);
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

static struct json_object *encode_response(const struct gap *gap, struct json_object *result)
{
    struct json_object *usage = json_get(result, "usage"), *times = json_get(result, "timings");
    int64_t prompt = json_integer(usage, "prompt_tokens", 0), cached = json_integer(usage, "cached_tokens", 0);
    int64_t predicted = json_integer(usage, "completion_tokens", 0);
    size_t from = gap->stream ? gap->settled : 0, to = gap->cut ? gap->settled : gap->text.size;
    bool limited = gap->cut || strcmp(json_text(result, "finish_reason", ""), "length") == 0;

    struct json_object *response = json_object_new_object();
    json_set(response, "content", json_from_str((struct str){ buf_str(&gap->text).at + from, to - from }));
    json_set_text(response, "model", gap->exchange->model);
    json_set_flag(response, "stop", true);
    json_set_text(response, "stop_type", limited ? "limit" : "eos");
    json_set_flag(response, "truncated", false);
    json_set_integer(response, "tokens_evaluated", prompt);
    json_set_integer(response, "tokens_predicted", predicted);
    json_set_integer(response, "tokens_cached", prompt + MAX(predicted - 1, 0)); /* now, and not beforehand */
    struct json_object *timings = body_add_object(response, "timings");
    json_set_integer(timings, "cache_n", cached);
    add_timings(timings, "prompt", prompt - cached, json_get(times, "prefill_ms"));
    add_timings(timings, "predicted", predicted, json_get(times, "decode_ms"));
    body_copy(timings, "draft_n", times, "drafted_tokens");
    body_copy(timings, "draft_n_accepted", times, "accepted_tokens");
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
        body_copy(picked, path, nested ? json_get(response, "timings") : response,
                  nested ? path + strlen("timings/") : path);
    }
    json_object_put(response);
    return picked;
}

static void on_end(void *owner, struct json_object *result, const struct err *err)
{
    struct gap *gap = owner;
    if (err && !gap->cut) {
        struct err blamed = fields_blame(gap->sources, err);
        exchange_fail(gap->exchange, &blamed);
    } else if (gap->stream) {
        exchange_send_event(gap->exchange, pick_fields(encode_response(gap, result), gap->wanted));
        exchange_end_stream(gap->exchange, NULL);
    } else {
        exchange_reply_json(gap->exchange, 200, pick_fields(encode_response(gap, result), gap->wanted));
    }
}

static struct str read_text(struct options *fields, const char *name)
{
    struct json_object *value = options_any(fields, name);
    if (value && !json_object_is_type(value, json_type_string))
        options_refuse(fields, "%s must be a string", name);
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

int infill_serve(struct exchange *exchange, const struct query *query, struct err *err)
{
    struct options fields = { query->body };
    struct gap *gap = exchange->state = xcalloc(1, sizeof *gap);
    exchange->free_state = gap_free;
    gap->exchange = exchange;
    AUTO(json_object) *options = read_options(&fields, &gap->sources);
    gap->wanted = json_object_get(options_list(&fields, "response_fields"));
    gap->stream = options_flag(&fields, "stream", false);
    gap->indent = (size_t)MAX(options_number(&fields, "n_indent", 0, -1, INT_MAX), 0);
    gap->most_ms = options_number(&fields, "t_max_predict_ms", 0, -1, INFINITY);
    if (json_length(gap->wanted) > MAX_RESPONSE_FIELDS)
        options_refuse(&fields, "response_fields must have at most %d paths", MAX_RESPONSE_FIELDS);

    const char *name = options_text(&fields, "model"), *fallback = exchange->site->config->default_infill_model;
    if (fields.fault.code)
        return err_set(err, fields.fault.code, "%s", fields.fault.msg);
    if (fields_choose_model(exchange, name, fallback, "default-infill-model", err) < 0)
        return -1;
    json_set_text(options, "model", exchange->model);
    struct errand_hooks hooks = { on_end, on_delta, on_accept, .keeps_partial = true };
    errand_start(&exchange->errands, "complete", TAKE(options), hooks, gap);
    return 0;
}
