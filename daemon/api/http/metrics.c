/* metrics.c: the daemon's figures in Prometheus' text format. */
#include "api/http/route.h"

#include "api/methods.h"

#include <inttypes.h>

/* A metric with one series for each row of a list, whose value is the row's member `key`. */
struct column {
    const char *name, *key, *help;
};

static const struct column DEVICE_METRICS[] = {
    { "device_budget_bytes", "budget_bytes", "Memory that models may use" },
    { "device_used_bytes", "used_bytes", "Memory that models use" },
};

static const struct column MODEL_METRICS[] = {
    { "model_ram_bytes", "ram_bytes", "RAM that a model holds" },
    { "model_vram_bytes", "vram_bytes", "Memory of the GPU that a model holds" },
    { "model_context_bytes", "context_bytes", "Memory of a model's contexts, cached or in use" },
    { "model_active_requests", "active_requests", "Requests that use a model or wait for it" },
    { "model_expert_hits_total", "expert_hits", "Choices of an expert that was in memory" },
    { "model_expert_misses_total", "expert_misses", "Choices of an expert that was not in memory" },
};

static void declare(struct buf *out, const char *name, const char *help)
{
    buf_format(out, "# HELP moed_%s %s.\n# TYPE moed_%s %s\n", name, help, name,
               ends_with(name, "_total") ? "counter" : "gauge");
}

static void write_single(struct buf *out, const char *name, const char *help, double value)
{
    declare(out, name, help);
    buf_format(out, "moed_%s %.15g\n", name, value);
}

/* Escapes a label's value, which may be a folder's name and so hold any byte. */
static void write_label(struct buf *out, struct str text)
{
    for (size_t at = 0, valid_to = 0; at < text.size; at++) {
        if (at >= valid_to)
            valid_to = at + str_valid_utf8((struct str){ text.at + at, text.size - at });
        char letter = text.at[at];
        if (at == valid_to)
            buf_format(out, "%%%02X", (uint8_t)letter);
        else if (letter == '\n' || letter == '"' || letter == '\\')
            buf_format(out, "\\%c", letter == '\n' ? 'n' : letter);
        else
            buf_add(out, (struct str){ &letter, 1 });
    }
}

/* A model is listed twice while an old copy finishes its requests, and a series must come once. */
static bool is_repeated(struct json_object *rows, size_t index, const char *key)
{
    for (size_t i = 0; i < index; i++)
        if (json_object_equal(json_get(json_item(rows, i), key), json_get(json_item(rows, index), key)))
            return true;
    return false;
}

static void write_column(struct buf *out, struct column column, struct json_object *rows, const char *label,
                         const char *label_key)
{
    declare(out, column.name, column.help);
    for (size_t i = 0; i < json_length(rows); i++) {
        if (is_repeated(rows, i, label_key))
            continue;
        buf_format(out, "moed_%s{%s=\"", column.name, label);
        write_label(out, json_str(json_get(json_item(rows, i), label_key)));
        buf_format(out, "\"} %" PRId64 "\n", json_integer(json_item(rows, i), column.key, 0));
    }
}

static void write_metrics(struct buf *out, const struct metrics *metrics)
{
    declare(out, "replies_total", "Replies that were asked of local models, over the socket and HTTP");
    buf_format(out, "moed_replies_total{outcome=\"finished\"} %" PRIu64 "\n", metrics->finished);
    buf_format(out, "moed_replies_total{outcome=\"cancelled\"} %" PRIu64 "\n", metrics->cancelled);
    buf_format(out, "moed_replies_total{outcome=\"failed\"} %" PRIu64 "\n", metrics->failed);
    write_single(out, "prompt_tokens_total", "Tokens of their prompts, cached or not", (double)metrics->prompt_tokens);
    write_single(out, "cached_tokens_total", "Tokens of their prompts that were cached",
                 (double)metrics->cached_tokens);
    write_single(out, "completion_tokens_total", "Tokens of those replies", (double)metrics->completion_tokens);
    write_single(out, "prefill_seconds_total", "Time that they spent on their prompts", metrics->prefill_ms / 1000);
    write_single(out, "decode_seconds_total", "Time that they spent after their first token",
                 metrics->decode_ms / 1000);
}

static void write_server(struct buf *out, const struct http_server *server)
{
    write_single(out, "http_connections", "Open connections", server->connection_count);
    declare(out, "http_responses_total", "Responses that have begun, by status");
    for (int status = 0; status < HTTP_STATUS_COUNT; status++)
        if (server->responses[status])
            buf_format(out, "moed_http_responses_total{code=\"%d\"} %" PRIu64 "\n", status, server->responses[status]);
}

static void on_ps(void *owner, struct json_object *models, const struct err *err)
{
    struct exchange *exchange = owner;
    if (err) {
        exchange_fail(exchange, err);
        return;
    }
    struct buf out = { 0 };
    AUTO(json_object) *devices = status_devices(exchange->server->services->sched);
    write_metrics(&out, &exchange->server->services->metrics);
    for (size_t i = 0; i < COUNT(DEVICE_METRICS); i++)
        write_column(&out, DEVICE_METRICS[i], devices, "device", "name");
    for (size_t i = 0; i < COUNT(MODEL_METRICS); i++)
        write_column(&out, MODEL_METRICS[i], models, "model", "model");
    write_server(&out, exchange->server);
    exchange_reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", &out);
}

int metrics_serve(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    local_call_start(&exchange->local_calls, "ps", NULL, (struct local_call_hooks){ on_ps }, exchange);
    return 0;
}
