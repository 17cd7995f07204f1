#include "api/translate/chat_body.h"

#include "api/openai/fields.h"

#include <stdio.h>

struct chat_body chat_body_of(struct json_object *given)
{
    return (struct chat_body){ { given }, json_object_new_object(), json_object_new_object() };
}

void chat_body_done(struct chat_body *body)
{
    json_object_put(body->fields);
    json_object_put(body->sources);
}

void chat_body_set(struct chat_body *body, const char *field, struct json_object *value, const char *source)
{
    if (!value)
        return;
    json_set(body->fields, field, value);
    json_set_text(body->sources, field, source);
}

void chat_body_pass(struct chat_body *body, const char *const *names)
{
    for (; *names; names++)
        json_share(body->fields, *names, body->given.map, *names);
}

void chat_body_refuse(struct chat_body *body, const char *name, const char *remedy)
{
    struct located at = located_field(body, name);
    AUTO_FREE char *problem = xformat("is not supported; %s", remedy);
    if (json_object_get_boolean(at.value) || json_length(at.value) > 0 ||
        (json_is_object(at.value) && json_object_object_length(at.value) > 0))
        chat_body_unsupported(body, at, problem);
}

void chat_body_set_reasoning(struct chat_body *body, struct json_object *effort, const char *source)
{
    if (effort)
        chat_body_set(body, "reasoning_effort", json_object_get(effort), source);
    else
        chat_body_set(body, "enable_thinking", json_object_new_boolean(true), source);
}

struct located located_field(const struct chat_body *body, const char *name)
{
    return located_member(&(struct located){ body->given.map }, name);
}

struct located located_member(const struct located *map, const char *key)
{
    struct located member = { json_get(map->value, key) };
    snprintf(member.path, sizeof member.path, "%.70s%s%.24s", map->path, *map->path ? "." : "", key);
    return member;
}

struct located located_item(const struct located *list, size_t index)
{
    struct located item = { json_item(list->value, index) };
    snprintf(item.path, sizeof item.path, "%.70s[%zu]", list->path, index);
    return item;
}

void chat_body_invalid(struct chat_body *body, struct located at, const char *problem)
{
    options_refuse(&body->given, at.path, "%s", problem);
}

void chat_body_unsupported(struct chat_body *body, struct located at, const char *problem)
{
    if (!body->given.fault.code)
        err_write_param(&body->given.fault, ERR_UNSUPPORTED, at.path, "%s", problem);
}

struct str chat_body_str(struct chat_body *body, struct located at)
{
    if (!json_is_string(at.value))
        chat_body_invalid(body, at, "must be a string");
    return json_str(at.value);
}

struct located chat_body_map(struct chat_body *body, struct located at)
{
    if (!json_is_object(at.value))
        chat_body_invalid(body, at, "must be an object");
    return at;
}

struct located chat_body_list(struct chat_body *body, struct located at)
{
    if (at.value && !json_is_array(at.value))
        chat_body_invalid(body, at, "must be a list");
    return at;
}

/* Appends to the list that a map has under `key`, which is made if need be. Returns the item's index. */
static size_t append(struct json_object *map, const char *key, struct json_object *item)
{
    struct json_object *list = json_get(map, key) ?: json_add_array(map, key);
    json_object_array_add(list, item);
    return json_length(list) - 1;
}

static struct json_object *last_of(const struct json_object *map, const char *key)
{
    return json_item(json_get(map, key), json_length(json_get(map, key)) - 1);
}

/* Consumes the path. */
static void add_source(struct chat_body *body, char *path, const struct located *source)
{
    json_set_text(body->sources, path, source->path);
    free(path);
}

struct json_object *chat_body_add_message(struct chat_body *body, const char *role, const struct located *source)
{
    struct json_object *message = json_set_text(NULL, "role", role);
    json_add_array(message, "content");
    add_source(body, xformat("messages[%zu]", append(body->fields, "messages", message)), source);
    return message;
}

static void add_text_part(struct json_object *message, struct str text)
{
    append(message, "content", json_set(json_set_text(NULL, "type", "text"), "text", json_from_str(text)));
}

void chat_body_add_text(struct chat_body *body, struct str text)
{
    struct json_object *message = last_of(body->fields, "messages");
    if (text.size == 0)
        return;
    if (json_get(last_of(message, "content"), "text"))
        add_text_part(message, str_of("\n\n"));
    add_text_part(message, text);
}

/* The pieces stay a list until all have come, since joining each to those before would take quadratic time. */
void chat_body_add_reasoning(struct chat_body *body, struct str text)
{
    if (text.size > 0)
        append(last_of(body->fields, "messages"), "reasoning_content", json_from_str(text));
}

static void join_reasoning(struct json_object *message)
{
    struct json_object *pieces = json_get(message, "reasoning_content");
    AUTO_BUF struct buf text = { 0 };
    for (size_t i = 0; i < json_length(pieces); i++) {
        buf_add(&text, str_of(i ? "\n\n" : ""));
        buf_add(&text, json_str(json_item(pieces, i)));
    }
    if (pieces)
        json_set(message, "reasoning_content", json_from_str(buf_str(&text)));
}

void chat_body_add_image(struct chat_body *body, const char *key, struct located source)
{
    chat_body_str(body, source);
    struct json_object *part = json_set_text(NULL, "type", "image_url");
    json_set(json_add_object(part, "image_url"), key, json_object_get(source.value));
    size_t index = append(last_of(body->fields, "messages"), "content", part);
    add_source(body, xformat("messages[%zu].content[%zu]", json_length(json_get(body->fields, "messages")) - 1, index),
               &source);
}

void chat_body_add_call(struct chat_body *body, struct json_object *id, struct str name, struct json_object *arguments)
{
    struct json_object *call = id ? json_set(NULL, "id", json_object_get(id)) : NULL;
    call = json_set_text(call, "type", "function");
    struct json_object *function = json_set(json_add_object(call, "function"), "name", json_from_str(name));
    json_set(function, "arguments", json_object_get(arguments));
    append(last_of(body->fields, "messages"), "tool_calls", call);
}

struct json_object *chat_body_last_message(const struct chat_body *body, const char *role)
{
    struct json_object *message = last_of(body->fields, "messages");
    return text_equal(json_text(message, "role", ""), role) ? message : NULL;
}

void chat_body_continue_last(struct chat_body *body)
{
    struct json_object *message = chat_body_last_message(body, "assistant");
    if (last_of(message, "content") && !json_get(message, "tool_calls"))
        chat_body_set(body, "continue_final_message", json_object_new_boolean(true), "a last assistant message");
}

struct json_object *chat_body_add_tool(struct chat_body *body, struct str name, const struct located *source,
                                       const char *schema_key)
{
    struct json_object *tool = json_set_text(NULL, "type", "function");
    struct json_object *function = json_set(json_add_object(tool, "function"), "name", json_from_str(name));
    struct located schema = located_member(source, schema_key);
    json_share(function, "description", source->value, "description");
    json_share(function, "parameters", source->value, schema_key);
    if (json_flag(source->value, "strict", false))
        json_set_flag(function, "strict", true);
    size_t index = append(body->fields, "tools", tool);
    add_source(body, xformat("tools[%zu].function", index), source);
    add_source(body, xformat("tools[%zu].function.parameters", index), &schema);
    return function;
}

int chat_body_translate(struct chat_body *body, struct exchange *exchange, int route, struct json_object **ret_options,
                        struct err *err)
{
    const char *name = options_text(&body->given, "model");
    if (body->given.fault.code)
        return err_copy(err, &body->given.fault);
    struct json_object *messages = json_get(body->fields, "messages");
    for (size_t i = 0; i < json_length(messages); i++)
        join_reasoning(json_item(messages, i));

    struct options fields = { body->fields };
    AUTO(json_object) *options = json_object_new_object();
    AUTO(json_object) *fields_of_options = fields_translate(&fields, route, options);
    if (fields.fault.code) {
        *err = fields_rename_param(body->sources, &fields.fault);
        return -1;
    }
    json_object_object_foreach (fields_of_options, option, field)
        json_set_text(body->sources, option, json_text(body->sources, json_str(field).at, json_str(field).at));
    if (fields_choose_model(exchange, name, exchange->server->config->default_model, "default-model", err) < 0)
        return -1;
    *ret_options = json_set_text(TAKE(options), "model", exchange->model);
    return 0;
}
