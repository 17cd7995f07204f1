/* tree.h: shorthand for json-c trees. What is absent reads as NULL, "", 0 or empty. */
#pragma once

#include "client/basics.h"
#include "proto/wire.h"

static inline struct json_object *member(const struct json_object *map, const char *key)
{
    return json_object_object_get(map, key);
}

static inline const char *text_of(struct json_object *value)
{
    return value ? json_object_get_string(value) : "";
}

static inline const char *text_at(const struct json_object *map, const char *key)
{
    return text_of(member(map, key));
}

static inline int64_t integer_at(const struct json_object *map, const char *key)
{
    return json_object_get_int64(member(map, key));
}

static inline double number_at(const struct json_object *map, const char *key)
{
    return json_object_get_double(member(map, key));
}

static inline bool is_set(const struct json_object *map, const char *key)
{
    return json_object_get_boolean(member(map, key));
}

static inline size_t length_of(const struct json_object *list)
{
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

static inline struct json_object *item_at(const struct json_object *list, size_t index)
{
    return index < length_of(list) ? json_object_array_get_idx(list, index) : NULL;
}

/* These return the map, which is a new one if it was NULL. with() takes ownership of `value`. */
static inline struct json_object *with(struct json_object *map, const char *key, struct json_object *value)
{
    map = map ? map : allocated(json_object_new_object());
    json_object_object_add(map, key, value);
    return map;
}

static inline struct json_object *with_text(struct json_object *map, const char *key, const char *text)
{
    return with(map, key, json_object_new_string(text));
}

static inline struct json_object *with_integer(struct json_object *map, const char *key, int64_t value)
{
    return with(map, key, json_object_new_int64(value));
}

static inline struct json_object *with_number(struct json_object *map, const char *key, double value)
{
    return with(map, key, json_object_new_double(value));
}

static inline struct json_object *with_flag(struct json_object *map, const char *key, bool value)
{
    return with(map, key, json_object_new_boolean(value));
}

/* A deep copy. */
static inline struct json_object *copy_of(struct json_object *value)
{
    struct json_object *copy = NULL;
    if (value)
        json_object_deep_copy(value, &copy, NULL);
    return copy;
}
