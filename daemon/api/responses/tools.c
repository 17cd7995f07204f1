#include "api/responses/responses.h"

/* A namespace is repeated for each of its tools. */
enum { MAX_NAMESPACE_BYTES = 256 };

static char *join_name(const char *namespace, const char *name)
{
    return xformat("%s%s%s", namespace, !*namespace || ends_with(namespace, "_") ? "" : "__", name);
}

char *responses_tool_name(struct chat_body *body, const struct located *item)
{
    return join_name(json_text(item->value, "namespace", ""), chat_body_str(body, located_member(item, "name")).at);
}

static void add_paragraph(struct buf *text, struct str more)
{
    buf_add(text, str_of(text->size && more.size ? "\n\n" : ""));
    buf_add(text, more);
}

/* A regex is enforced, by way of the schema. A Lark grammar is only shown to the model. */
static void add_input_parameter(struct json_object *function, struct json_object *format, struct buf *description)
{
    struct json_object *schema = json_set_text(json_add_object(function, "parameters"), "type", "object");
    struct json_object *input = json_add_object(json_add_object(schema, "properties"), "input");
    json_set_text(input, "type", "string");
    json_set_text(input, "description", "The whole input of the tool, as plain text.");
    json_object_array_add(json_add_array(schema, "required"), json_object_new_string("input"));
    json_set_flag(schema, "additionalProperties", false);

    const char *definition = json_text(format, "definition", NULL);
    if (definition && text_equal(json_text(format, "syntax", ""), "regex")) {
        AUTO_FREE char *pattern = xformat("^(?:%s)$", definition);
        json_set_text(input, "pattern", pattern);
        json_set_flag(function, "strict", true);
    } else if (definition) {
        add_paragraph(description, str_of("The input must follow this grammar:"));
        add_paragraph(description, str_of(definition));
    }
}

/* `preface` goes before the tool's description. */
static void add_tool(struct chat_body *body, struct json_object *names, const struct located *tool,
                     const char *namespace, struct str preface)
{
    struct located bare = located_member(tool, "name");
    AUTO_FREE char *name = join_name(namespace, chat_body_str(body, bare).at);
    if (json_get(names, name))
        chat_body_invalid(body, bare, "is also the name of an earlier tool");
    const char *type = json_text(tool->value, "type", "");
    struct json_object *entry = json_set_text(json_add_object(names, name), "name", json_str(bare.value).at);
    json_set_text(entry, "type", type);
    if (*namespace)
        json_set_text(entry, "namespace", namespace);

    struct json_object *function = chat_body_add_tool(body, str_of(name), tool, "parameters");
    AUTO_BUF struct buf description = { 0 };
    add_paragraph(&description, preface);
    add_paragraph(&description, json_str(json_get(tool->value, "description")));
    if (text_equal(type, "custom"))
        add_input_parameter(function, json_get(tool->value, "format"), &description);
    if (description.size > 0)
        json_set(function, "description", json_from_str(buf_str(&description)));
}

/* Codex offers these to every server, which is to run them itself. A reply that never uses them is a valid one. */
static bool is_left_out(const char *type)
{
    return starts_with(type, "web_search") || text_equal(type, "tool_search") || text_equal(type, "image_generation");
}

/* `namespace` is NULL for a list that is in none. */
static void add_tools(struct chat_body *body, struct json_object *names, struct located tools,
                      const struct located *namespace)
{
    const char *prefix = namespace ? chat_body_str(body, located_member(namespace, "name")).at : "";
    if (namespace && strlen(prefix) > MAX_NAMESPACE_BYTES)
        chat_body_invalid(body, located_member(namespace, "name"), "must have at most 256 bytes");
    chat_body_list(body, tools);
    for (size_t i = 0; i < json_length(tools.value) && !body->given.fault.code; i++) {
        struct located tool = chat_body_map(body, located_item(&tools, i)), type = located_member(&tool, "type");
        const char *kind = chat_body_str(body, type).at;
        if (text_equal(kind, "function") || text_equal(kind, "custom"))
            add_tool(body, names, &tool, prefix,
                     json_str(namespace && i == 0 ? json_get(namespace->value, "description") : NULL));
        else if (text_equal(kind, "namespace") && !namespace)
            add_tools(body, names, located_member(&tool, "tools"), &tool);
        else if (!is_left_out(kind))
            chat_body_unsupported(body, type, "must be function, custom or namespace, since moed runs no tool itself");
    }
}

/* A model often leaves out the namespace, which does no harm if only one tool has that name. */
static void add_bare_names(struct json_object *names)
{
    AUTO(json_object) *bare = json_object_new_object();
    json_object_object_foreach (names, name, entry) {
        const char *key = json_text(entry, "name", name);
        json_set(bare, key, json_object_object_get_ex(bare, key, NULL) ? NULL : json_object_get(entry));
    }
    json_object_object_foreach (bare, key, only)
        if (only && !json_get(names, key))
            json_set(names, key, json_object_get(only));
}

static struct json_object *encode_named(struct chat_body *body, const struct located *choice)
{
    AUTO_FREE char *name = responses_tool_name(body, choice);
    return json_set(json_set_text(NULL, "type", "function"), "function", json_set_text(NULL, "name", name));
}

static struct json_object *encode_tool_choice(struct chat_body *body, struct located choice)
{
    const char *type = json_text(choice.value, "type", "");
    if (!json_is_object(choice.value))
        return json_object_get(choice.value);
    if (text_equal(type, "function") || text_equal(type, "custom"))
        return encode_named(body, &choice);
    if (!text_equal(type, "allowed_tools"))
        chat_body_unsupported(body, located_member(&choice, "type"), "must be function, custom or allowed_tools");
    struct json_object *encoded = json_set_text(NULL, "type", "allowed_tools");
    struct json_object *allowed = json_add_object(encoded, "allowed_tools"), *list = json_add_array(allowed, "tools");
    json_share(allowed, "mode", choice.value, "mode");
    struct located tools = located_member(&choice, "tools");
    for (size_t i = 0; i < json_length(tools.value); i++) {
        struct located tool = located_item(&tools, i);
        if (!is_left_out(json_text(tool.value, "type", "")))
            json_object_array_add(list, encode_named(body, &tool));
    }
    return encoded;
}

struct json_object *responses_read_tools(struct chat_body *body)
{
    struct json_object *names = json_object_new_object();
    add_tools(body, names, located_field(body, "tools"), NULL);
    struct located input = located_field(body, "input");
    for (size_t i = 0; i < json_length(input.value); i++) {
        struct located item = located_item(&input, i);
        if (text_equal(json_text(item.value, "type", ""), "additional_tools"))
            add_tools(body, names, located_member(&item, "tools"), NULL);
    }
    add_bare_names(names);
    chat_body_set(body, "tool_choice", encode_tool_choice(body, located_field(body, "tool_choice")), "tool_choice");
    return names;
}
