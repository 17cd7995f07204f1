/* json.h: reads and builds json-c trees. Null and absent are both NULL, which every getter accepts.
 * json-c counts references without atomics, so a tree belongs to one thread at a time. */
#pragma once

#include "proto/util/mem.h"
#include "proto/util/str.h"
#include "proto/wire.h"

/* Returns a borrowed member, or NULL unless `object` is an object with that key. */
struct json_object *json_get(const struct json_object *object, const char *key);

/* Each returns the member if it has that type, and otherwise the fallback. */
const char *json_text(const struct json_object *object, const char *key, const char *fallback);
int64_t json_integer(const struct json_object *object, const char *key, int64_t fallback);
double json_number(const struct json_object *object, const char *key, double fallback); /* an integer counts too */
bool json_flag(const struct json_object *object, const char *key, bool fallback);

/* The value itself if it is an integer, and otherwise the fallback. */
int64_t json_as_integer(const struct json_object *value, int64_t fallback);

/* A string's bytes; empty for any other type. */
struct str json_str(struct json_object *value);

/* A string's text, or any other value as JSON, or "" for NULL. The result belongs to the value. */
const char *json_as_text(struct json_object *value);

/* A deep copy. */
struct json_object *json_copy(struct json_object *value);

/* An array's length; 0 for any other type. */
size_t json_length(const struct json_object *value);

/* Whether an array has this string among its items. */
bool json_has_text(const struct json_object *array, const char *text);

static inline struct json_object *json_item(const struct json_object *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

static inline bool json_is_string(const struct json_object *value)
{
    return json_object_is_type(value, json_type_string);
}

static inline bool json_is_array(const struct json_object *value)
{
    return json_object_is_type(value, json_type_array);
}

static inline bool json_is_object(const struct json_object *value)
{
    return json_object_is_type(value, json_type_object);
}

static inline bool json_is_number(const struct json_object *value)
{
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

struct json_object *json_from_str(struct str text);

/* Each setter returns the object, which is a new one if NULL was given. json_set() takes ownership of `value`. A NULL
 * text sets null. */
struct json_object *json_set(struct json_object *object, const char *key, struct json_object *value);
struct json_object *json_set_text(struct json_object *object, const char *key, const char *text);
struct json_object *json_set_integer(struct json_object *object, const char *key, int64_t value);
struct json_object *json_set_number(struct json_object *object, const char *key, double value);
struct json_object *json_set_flag(struct json_object *object, const char *key, bool value);

/* Each sets a new, empty member and returns it, borrowed. */
struct json_object *json_add_object(struct json_object *object, const char *key);
struct json_object *json_add_array(struct json_object *object, const char *key);

/* Shares a member of one object with another, unless it is null or absent. */
void json_share(struct json_object *to, const char *to_key, const struct json_object *from, const char *from_key);

/* Shares every member of `from`, which may be of any type. Returns `to`, which is a new object if NULL was given. */
struct json_object *json_share_all(struct json_object *to, struct json_object *from);
