#include "api/http/turns.h"

#include "api/http/body.h"

static const char LATE[] = "A late instruction";

static bool has_role(const struct json_object *message, const char *role)
{
    return strcmp(json_text(message, "role", ""), role) == 0;
}

bool turns_unify(struct json_object *messages)
{
    bool late = false;
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (has_role(message, "developer"))
            json_set_text(message, "role", "system");
        late |= i > 0 && has_role(message, "system");
    }
    return late;
}

static struct json_object *add_turn(struct json_object *messages, const char *role, const char *content)
{
    struct json_object *message = json_object_new_object();
    json_set_text(message, "role", role);
    json_set_text(message, "content", content);
    json_object_array_add(messages, message);
    return message;
}

struct json_object *turns_trial(const char *model)
{
    struct json_object *options = json_object_new_object(), *messages = body_add_array(options, "messages");
    json_set_text(options, "model", model);
    add_turn(messages, "system", "An instruction");
    add_turn(messages, "user", "A question");
    add_turn(messages, "system", LATE);
    return options;
}

bool turns_passed(struct json_object *result)
{
    return strstr(json_text(result, "text", ""), LATE) != NULL;
}

static void add_text_part(struct json_object *parts, struct json_object *text)
{
    struct json_object *part = json_object_new_object();
    json_set_text(part, "type", "text");
    json_set(part, "text", text);
    json_object_array_add(parts, part);
}

/* As parts, so that whatever is wrong with them is left for the method to find. */
static void add_content(struct json_object *parts, struct json_object *content)
{
    if (json_length(parts) > 0)
        add_text_part(parts, json_object_new_string("\n\n"));
    if (!json_object_is_type(content, json_type_array))
        add_text_part(parts, json_object_get(content));
    for (size_t i = 0; i < json_length(content); i++)
        json_object_array_add(parts, json_object_get(json_item(content, i)));
}

struct json_object *turns_merge(struct json_object *messages)
{
    struct json_object *merged = json_object_new_array();
    struct json_object *parts = body_add_array(add_turn(merged, "system", NULL), "content");
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (has_role(message, "system"))
            add_content(parts, json_get(message, "content"));
        else
            json_object_array_add(merged, json_object_get(message));
    }
    return merged;
}
