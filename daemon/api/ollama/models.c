/* Answers /api/tags, /api/ps and /api/show, from the rows of the methods `list`, `ps` and `inspect`. */
#include "api/ollama/ollama.h"

#include "api/openai/fields.h"

#include <time.h>

/* Ollama shows a model that stays loaded for ever as expiring centuries from now. */
static const int64_t FOR_EVER_SECONDS = 200ll * 365 * 24 * 3600;

static const char *const CAPABILITIES[][2] = {
    { "completion", "completion" }, { "tools", "tools" },   { "reasoning", "thinking" },
    { "image", "vision" },          { "infill", "insert" },
};

static struct json_object *encode_capabilities(const struct json_object *row)
{
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < COUNT(CAPABILITIES); i++)
        if (json_has_text(json_get(row, "capabilities"), CAPABILITIES[i][0]))
            json_object_array_add(list, json_object_new_string(CAPABILITIES[i][1]));
    return list;
}

static struct json_object *encode_details(const struct json_object *row)
{
    const char *family = json_text(row, "architecture", "");
    double count = json_number(row, "parameters", 0);
    AUTO_FREE char *size = count >= 1e9 ? xformat("%.1fB", count / 1e9) : xformat("%.2fM", count / 1e6);
    struct json_object *details = json_set_text(NULL, "parent_model", "");
    json_set_text(details, "format", json_text(row, "format", ""));
    json_set_text(details, "family", family);
    json_object_array_add(json_add_array(details, "families"), json_object_new_string(family));
    json_set_text(details, "parameter_size", size);
    return json_set_text(details, "quantization_level", json_text(row, "quantization", ""));
}

/* Clients expect a label on every name, and add `:latest` themselves before they compare two. */
static struct json_object *encode_model(const char *name, const struct json_object *row)
{
    const char *last = strrchr(name, '/') ?: name, *id = json_text(row, "id", "");
    AUTO_FREE char *labelled = xformat("%s%s", name, strchr(last, ':') || strchr(name, '@') ? "" : ":latest");
    struct json_object *model = json_set_text(json_set_text(NULL, "name", labelled), "model", labelled);
    json_set(model, "modified_at", ollama_encode_time(json_integer(row, "created", 0)));
    json_set_integer(model, "size", json_integer(row, "size_bytes", 0));
    json_set_text(model, "digest", strchr(id, ':') ? strchr(id, ':') + 1 : id);
    return json_set(model, "details", encode_details(row));
}

static void on_list(void *owner, struct json_object *rows, const struct err *err)
{
    if (err) {
        exchange_fail(owner, err);
        return;
    }
    struct json_object *models = json_object_new_array();
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_item(rows, i), *names = json_get(row, "names");
        for (size_t j = 0; j < json_length(names); j++)
            json_object_array_add(models, encode_model(json_str(json_item(names, j)).at, row));
    }
    exchange_reply_json(owner, 200, json_set(NULL, "models", models));
}

int ollama_tags(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    local_call_start(&exchange->local_calls, "list", NULL, (struct local_call_hooks){ on_list }, exchange);
    return 0;
}

static struct json_object *encode_loaded(const struct json_object *status, const struct json_object *row)
{
    struct json_object *model = encode_model(json_text(status, "model", ""), row);
    json_set_integer(model, "size", json_integer(status, "ram_bytes", 0) + json_integer(status, "vram_bytes", 0));
    json_share(model, "size_vram", status, "vram_bytes");
    json_set(model, "expires_at",
             ollama_encode_time(json_integer(status, "expires_at", time(NULL) + FOR_EVER_SECONDS)));
    json_share(model, "context_length", row, "context_length");
    json_share(model, "context_length", status, "context_size");
    return model;
}

/* A model is left out if its weights are not in memory, or if it has no name by which a client could ask for it. */
static void on_list_for_ps(void *owner, struct json_object *rows, const struct err *err)
{
    struct exchange *exchange = owner;
    if (err) {
        exchange_fail(exchange, err);
        return;
    }
    struct json_object *models = json_object_new_array();
    for (size_t i = 0; i < json_length(exchange->state); i++) {
        const struct json_object *status = json_item(exchange->state, i);
        const char *state = json_text(status, "state", "");
        for (size_t j = 0; j < json_length(rows) && !text_equal(state, "tokenizer") && !text_equal(state, "cache"); j++)
            if (json_has_text(json_get(json_item(rows, j), "names"), json_text(status, "model", "")))
                json_object_array_add(models, encode_loaded(status, json_item(rows, j)));
    }
    exchange_reply_json(exchange, 200, json_set(NULL, "models", models));
}

static void on_ps(void *owner, struct json_object *statuses, UNUSED const struct err *err)
{
    struct exchange *exchange = owner;
    exchange_keep_json(exchange, statuses);
    local_call_start(&exchange->local_calls, "list", NULL, (struct local_call_hooks){ on_list_for_ps }, exchange);
}

int ollama_ps(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    local_call_start(&exchange->local_calls, "ps", NULL, (struct local_call_hooks){ on_ps }, exchange);
    return 0;
}

/* A line for each value, as in a Modelfile. Continue takes its context from `num_ctx` here. */
static struct json_object *encode_parameters(struct json_object *settings, int64_t context)
{
    static const char *const names[][2] = {
        { "max_tokens", "num_predict" },
        { "repetition_penalty", "repeat_penalty" },
        { "temperature" },
        { "top_k" },
        { "top_p" },
        { "min_p" },
        { "seed" },
        { "presence_penalty" },
        { "frequency_penalty" },
    };
    AUTO_BUF struct buf text = { 0 };
    if (context > 0)
        buf_format(&text, "num_ctx %lld", (long long)context);
    for (size_t i = 0; i < COUNT(names); i++)
        if (json_get(settings, names[i][0]))
            buf_format(&text, "%s%s %s", text.size ? "\n" : "", names[i][1] ?: names[i][0],
                       json_as_text(json_get(settings, names[i][0])));
    return json_from_str(buf_str(&text));
}

/* Clients only search the template, which they take for Go's. Continue sends a suffix if it finds `.Suffix`. */
static void on_inspect(void *owner, struct json_object *row, const struct err *err)
{
    if (err) {
        exchange_fail(owner, err);
        return;
    }
    struct json_object *settings = json_get(row, "settings");
    int64_t context = json_integer(settings, "context_size", json_integer(row, "context_length", 0));
    bool fills = json_has_text(json_get(row, "capabilities"), "infill");
    struct json_object *shown = json_set_text(NULL, "template", fills ? "{{ .Prompt }}{{ .Suffix }}" : "{{ .Prompt }}");
    json_set(shown, "parameters", encode_parameters(settings, context));
    json_share(shown, "system", settings, "system");
    json_set(shown, "details", encode_details(row));
    json_set(shown, "capabilities", encode_capabilities(row));
    json_set(shown, "modified_at", ollama_encode_time(json_integer(row, "created", 0)));

    const char *architecture = json_text(row, "architecture", "");
    AUTO_FREE char *context_key = xformat("%s.context_length", architecture);
    struct json_object *info =
        json_set_text(json_add_object(shown, "model_info"), "general.architecture", architecture);
    json_share(info, "general.parameter_count", row, "parameters");
    if (context > 0)
        json_set_integer(info, context_key, context);
    exchange_reply_json(owner, 200, shown);
}

int ollama_show(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    struct options fields = { request->body };
    const char *name = options_text(&fields, "model");
    return fields_call(exchange, name && *name ? name : options_text(&fields, "name"), &fields, "inspect", NULL,
                       (struct local_call_hooks){ on_inspect }, err);
}
