/* llama-server's /tokenize, /detokenize and /props. */
#include "api/openai/openai.h"

#include "api/openai/fields.h"

/* A piece that is not UTF-8 is given as a list of its bytes. */
static struct json_object *encode_piece(struct json_object *piece)
{
    struct str bytes = json_str(piece);
    if (str_is_utf8(bytes))
        return json_object_get(piece);
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < bytes.size; i++)
        json_object_array_add(list, json_object_new_int((uint8_t)bytes.at[i]));
    return list;
}

static void on_tokenized(void *owner, struct json_object *result, const struct err *err)
{
    if (err) {
        exchange_fail(owner, err);
        return;
    }
    struct json_object *ids = json_get(result, "tokens"), *pieces = json_get(result, "pieces");
    struct json_object *tokens = pieces ? json_object_new_array() : json_object_get(ids);
    for (size_t i = 0; i < json_length(pieces); i++)
        json_object_array_add(tokens, json_set(json_set(NULL, "id", json_object_get(json_item(ids, i))), "piece",
                                               encode_piece(json_item(pieces, i))));
    exchange_reply_json(owner, 200, json_set(NULL, "tokens", tokens));
}

static void on_detokenized(void *owner, struct json_object *result, const struct err *err)
{
    if (err)
        exchange_fail(owner, err);
    else
        exchange_reply_json(owner, 200, json_set(NULL, "content", json_object_get(json_get(result, "text"))));
}

int llama_server_tokenize(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    enum { MAX_BYTES_WITH_PIECES = 256 << 10 }; /* each token then takes a JSON object, of about a kilobyte */
    struct options fields = { request->body };
    struct json_object *content = options_any(&fields, "content");
    struct local_call_hooks hooks = { on_tokenized, .wants_pieces = options_flag(&fields, "with_pieces", false) };
    if (!json_is_string(content))
        options_refuse(&fields, "content", "must be a string");
    if (hooks.wants_pieces && json_str(content).size > MAX_BYTES_WITH_PIECES)
        options_refuse(&fields, "content", "is over 256 KiB, which is the limit with with_pieces; send it in parts");
    if (!options_flag(&fields, "parse_special", true))
        options_refuse(&fields, "parse_special", "must be true, since special tokens are always recognised here");
    struct json_object *options = json_set(NULL, "text", json_object_get(content));
    json_set_flag(options, "add_special_tokens", options_flag(&fields, "add_special", false));
    return fields_call(exchange, options_text(&fields, "model"), &fields, "tokenize", options, hooks, err);
}

int llama_server_detokenize(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    struct options fields = { request->body };
    struct json_object *options = json_set(NULL, "tokens", json_object_get(options_any(&fields, "tokens")));
    return fields_call(exchange, options_text(&fields, "model"), &fields, "detokenize", options,
                       (struct local_call_hooks){ on_detokenized }, err);
}

static void on_inspect(void *owner, struct json_object *row, const struct err *err)
{
    struct exchange *exchange = owner;
    if (err) {
        exchange_fail(exchange, err);
        return;
    }
    const struct json_object *can = json_get(row, "capabilities");
    struct json_object *props = json_set_text(NULL, "model_alias", exchange->model);
    json_set_text(props, "model_path", exchange->model);
    json_set_text(props, "build_info", "moed-" MOE_VERSION);
    struct json_object *settings = json_add_object(props, "default_generation_settings");
    json_share(settings, "n_ctx", row, "context_length");
    json_share(settings, "n_ctx", json_get(row, "settings"), "context_size");
    struct json_object *modalities = json_add_object(props, "modalities");
    json_set_flag(modalities, "vision", json_has_text(can, "image"));
    json_set_flag(modalities, "audio", json_has_text(can, "audio"));
    json_set_flag(json_add_object(props, "chat_template_caps"), "supports_tools", json_has_text(can, "tools"));
    exchange_reply_json(exchange, 200, props);
}

int llama_server_props(struct exchange *exchange, UNUSED const struct route_request *request, struct err *err)
{
    return fields_call(exchange, exchange_query(exchange, "model"), NULL, "inspect", NULL,
                       (struct local_call_hooks){ on_inspect }, err);
}
