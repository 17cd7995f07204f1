#include "proto/util/json.h"

struct json_object *json_get(const struct json_object *object, const char *key)
{
    struct json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *json_text(const struct json_object *object, const char *key, const char *fallback)
{
    struct json_object *member = json_get(object, key);
    return json_is_string(member) ? json_object_get_string(member) : fallback;
}

int64_t json_integer(const struct json_object *object, const char *key, int64_t fallback)
{
    return json_as_integer(json_get(object, key), fallback);
}

int64_t json_as_integer(const struct json_object *value, int64_t fallback)
{
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : fallback;
}

double json_number(const struct json_object *object, const char *key, double fallback)
{
    struct json_object *member = json_get(object, key);
    return json_is_number(member) ? json_object_get_double(member) : fallback;
}

bool json_flag(const struct json_object *object, const char *key, bool fallback)
{
    struct json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_boolean) ? json_object_get_boolean(member) : fallback;
}

struct str json_str(struct json_object *value)
{
    if (!json_is_string(value))
        return str_of("");
    return (struct str){ json_object_get_string(value), (size_t)json_object_get_string_len(value) };
}

const char *json_as_text(struct json_object *value)
{
    return value ? json_object_get_string(value) : "";
}

struct json_object *json_copy(struct json_object *value)
{
    struct json_object *copy = NULL;
    if (value)
        json_object_deep_copy(value, &copy, NULL);
    return copy;
}

size_t json_length(const struct json_object *value)
{
    return json_is_array(value) ? json_object_array_length(value) : 0;
}

bool json_has_text(const struct json_object *array, const char *text)
{
    for (size_t i = 0; i < json_length(array); i++)
        if (str_is(json_str(json_item(array, i)), text))
            return true;
    return false;
}

struct json_object *json_from_str(struct str text)
{
    return json_object_new_string_len(text.size ? text.at : "", (int)text.size);
}

struct json_object *json_set(struct json_object *object, const char *key, struct json_object *value)
{
    object = object ?: must_exist(json_object_new_object());
    json_object_object_add(object, key, value);
    return object;
}

struct json_object *json_set_text(struct json_object *object, const char *key, const char *text)
{
    return json_set(object, key, text ? json_object_new_string(text) : NULL);
}

struct json_object *json_set_integer(struct json_object *object, const char *key, int64_t value)
{
    return json_set(object, key, json_object_new_int64(value));
}

struct json_object *json_set_number(struct json_object *object, const char *key, double value)
{
    return json_set(object, key, json_object_new_double(value));
}

struct json_object *json_set_flag(struct json_object *object, const char *key, bool value)
{
    return json_set(object, key, json_object_new_boolean(value));
}

struct json_object *json_add_object(struct json_object *object, const char *key)
{
    struct json_object *member = json_object_new_object();
    json_set(object, key, member);
    return member;
}

struct json_object *json_add_array(struct json_object *object, const char *key)
{
    struct json_object *member = json_object_new_array();
    json_set(object, key, member);
    return member;
}

void json_share(struct json_object *to, const char *to_key, const struct json_object *from, const char *from_key)
{
    if (json_get(from, from_key))
        json_set(to, to_key, json_object_get(json_get(from, from_key)));
}

struct json_object *json_share_all(struct json_object *to, struct json_object *from)
{
    to = to ?: must_exist(json_object_new_object());
    if (!json_is_object(from))
        return to;
    json_object_object_foreach (from, key, member)
        json_set(to, key, json_object_get(member));
    return to;
}
