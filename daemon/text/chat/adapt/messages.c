#include "text/chat/adapt/messages.h"

bool message_has_role(const struct json_object *message, const char *role)
{
    return strcmp(json_text(message, "role", ""), role) == 0;
}

bool message_has_content(const struct json_object *message)
{
    return json_str(json_get(message, "content")).size > 0 || json_length(json_get(message, "content")) > 0;
}

void message_set_role(struct json_object *message, const char *role)
{
    json_set(message, "role", jinja_trusted_string(str_of(role)));
}

struct json_object *message_new(const char *role, struct json_object *content)
{
    struct json_object *message = json_object_new_object();
    message_set_role(message, role);
    return json_set(message, "content", content);
}

void content_add_text(struct json_object *parts, struct json_object *text)
{
    json_object_array_add(parts, json_set(json_set_text(NULL, "type", "text"), "text", text));
}

struct json_object *messages_join_contents(struct json_object *messages, size_t first, size_t end)
{
    AUTO(json_object) *parts = json_object_new_array();
    struct jinja_string joined = { 0 };
    bool media = false;
    for (size_t i = first; i < end; i++) {
        struct json_object *content = json_get(json_item(messages, i), "content");
        if (!message_has_content(json_item(messages, i)))
            continue;
        if (json_length(parts) > 0) {
            content_add_text(parts, json_object_new_string("\n\n"));
            buf_add(&joined.text, str_of("\n\n"));
        }
        for (size_t j = 0; j < json_length(content); j++)
            json_object_array_add(parts, json_object_get(json_item(content, j)));
        if (json_length(content) == 0)
            content_add_text(parts, json_object_get(content));
        media |= json_length(content) > 0;
        jinja_string_add_value(&joined, content); /* it may end with the tag of a continuation */
    }
    AUTO(json_object) *text = jinja_string_finish(&joined);
    return media ? TAKE(parts) : TAKE(text);
}

bool messages_have_role(struct json_object *variables, size_t first, const char *role)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = first; i < json_length(messages); i++)
        if (message_has_role(json_item(messages, i), role))
            return true;
    return false;
}

void messages_replace_role(struct json_object *variables, size_t first, size_t end, const char *role, const char *other)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = first; i < MIN(end, json_length(messages)); i++)
        if (message_has_role(json_item(messages, i), role))
            message_set_role(json_item(messages, i), other);
}

void content_add_json(struct buf *out, struct json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (bool quoted = false; *text; text++) {
        size_t size = *text == '\\' ? 2 : 1;
        quoted ^= *text == '"';
        buf_add(out, (struct str){ text, size });
        if (!quoted && (*text == ',' || *text == ':'))
            buf_add(out, str_of(" "));
        text += size - 1;
    }
}
