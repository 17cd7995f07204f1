#include "base/json.h"

#include "base/file.h"

enum { MAX_FILE = 256 << 20, MAX_DEPTH = 64 };

static size_t line_at(struct str text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < MIN(offset, text.size); i++)
        line += text.at[i] == '\n';
    return line;
}

int json_parse(struct str text, struct json_object **ret, struct err *err)
{
    text = str_without_bom(text);
    if (text.size > MAX_FILE)
        return err_set(err, ERR_BAD_CHECKPOINT, "over %s of JSON", size_text(MAX_FILE).text);
    size_t valid = str_valid_utf8(text);
    if (valid < text.size)
        return err_set(err, ERR_BAD_CHECKPOINT, "line %zu is not UTF-8; save it in that encoding",
                       line_at(text, valid));

    size_t offset;
    const char *fault = number_parse_json(text.at, text.size, MAX_DEPTH, ret, &offset);
    if (fault)
        return err_set(err, ERR_BAD_CHECKPOINT, "not valid JSON at line %zu: %s", line_at(text, offset), fault);
    return 0;
}

int json_load(const char *path, struct json_object **ret, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO(json_object) *value = NULL;
    if (file_read(path, MAX_FILE, &text, err) < 0 || file_refuse_lfs_pointer(buf_str(&text), err) < 0 ||
        json_parse(buf_str(&text), &value, err) < 0)
        return -1;
    if (!json_object_is_type(value, json_type_object))
        return err_set(err, ERR_BAD_CHECKPOINT, "it does not hold a JSON object");
    *ret = TAKE(value);
    return 0;
}

struct json_object *json_get(const struct json_object *object, const char *key)
{
    struct json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *json_text(const struct json_object *object, const char *key, const char *fallback)
{
    struct json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : fallback;
}

int64_t json_integer(const struct json_object *object, const char *key, int64_t fallback)
{
    struct json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_int) ? json_object_get_int64(member) : fallback;
}

bool json_flag(const struct json_object *object, const char *key, bool fallback)
{
    struct json_object *member = json_get(object, key);
    return json_object_is_type(member, json_type_boolean) ? json_object_get_boolean(member) : fallback;
}

struct str json_str(struct json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return str_of("");
    return (struct str){ json_object_get_string(value), (size_t)json_object_get_string_len(value) };
}

size_t json_length(const struct json_object *value)
{
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

struct json_object *json_from_str(struct str text)
{
    return json_object_new_string_len(text.size ? text.at : "", (int)text.size);
}

void json_set(struct json_object *object, const char *key, struct json_object *value)
{
    json_object_object_add(object, key, value);
}

void json_set_text(struct json_object *object, const char *key, const char *text)
{
    json_set(object, key, text ? json_object_new_string(text) : NULL);
}

void json_set_integer(struct json_object *object, const char *key, int64_t value)
{
    json_set(object, key, json_object_new_int64(value));
}

void json_set_number(struct json_object *object, const char *key, double value)
{
    json_set(object, key, json_object_new_double(value));
}

void json_set_flag(struct json_object *object, const char *key, bool value)
{
    json_set(object, key, json_object_new_boolean(value));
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
