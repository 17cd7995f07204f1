#include "api/openai/openai.h"

#include "api/openai/fields.h"
#include "store/store.h"

/* `row` is an item of the method `list`, and `settings` are the name's, or NULL. Clients that size their prompts look
 * for the context length under one of two keys. */
static struct json_object *encode_model(const char *name, struct json_object *row, struct json_object *settings)
{
    bool is_remote = json_get(settings, "remote") != NULL;
    struct json_object *model = json_object_new_object();
    json_set_text(model, "id", name);
    json_set_text(model, "object", "model");
    json_set_integer(model, "created", json_integer(row, "created", 0));
    json_set_text(model, "owned_by", is_remote ? "remote" : "moed");
    json_share(model, "remote", settings, "remote");
    if (!is_remote)
        json_share(model, "context_length", row, "context_length");
    json_share(model, "context_length", settings, "context_size");
    json_share(model, "max_model_len", model, "context_length");
    return model;
}

static void on_list(void *owner, struct json_object *rows, const struct err *err)
{
    struct exchange *exchange = owner;
    AUTO(json_object) *settings = NULL;
    struct err fault;
    if (err || store_all_settings(exchange->server->services->store, &settings, &fault) < 0) {
        exchange_fail(exchange, err ?: &fault);
        return;
    }
    struct json_object *list = json_set_text(NULL, "object", "list");
    struct json_object *data = json_add_array(list, "data");
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_item(rows, i), *names = json_get(row, "names");
        for (size_t j = 0; j < json_length(names); j++) {
            const char *name = json_str(json_item(names, j)).at;
            json_object_array_add(data, encode_model(name, row, json_get(settings, name)));
        }
    }
    exchange_reply_json(exchange, 200, list);
}

int models_list(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    local_call_start(&exchange->local_calls, "list", NULL, (struct local_call_hooks){ on_list }, exchange);
    return 0;
}

static void on_inspect(void *owner, struct json_object *row, const struct err *err)
{
    struct exchange *exchange = owner;
    if (err)
        exchange_fail(exchange, err);
    else
        exchange_reply_json(exchange, 200, encode_model(exchange->model, row, json_get(row, "settings")));
}

int models_describe(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    if (!*request->rest)
        return models_list(exchange, request, err);
    return fields_call(exchange, request->rest, NULL, "inspect", NULL, (struct local_call_hooks){ on_inspect }, err);
}
