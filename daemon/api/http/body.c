#include "api/http/body.h"

/* The bytes that json-c allocates for each value, and in addition for each object's hash table. */
enum { VALUE_COST = 100, OBJECT_COST = 800 };

static int refuse(const char *cause, struct err *err)
{
    return err_set(err, ERR_INVALID_REQUEST, "We could not parse the JSON body of your request: %s", cause);
}

/* A JSON tree takes up to 300 times the memory of its text, so its size is estimated before it is built. */
static int measure(struct str text, size_t *ret_cost, struct err *err)
{
    size_t values = 1, objects = 0;
    int depth = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size; at++) {
        char letter = text.at[at];
        quoted ^= letter == '"';
        at += quoted && letter == '\\';
        if (quoted)
            continue;
        if (letter == '\'' ||
            letter == '/') /* json-c would take both, and a quote in either would mislead this count */
            return refuse("JSON has no single quotes and no comments", err);
        values += letter == ',' || letter == '[' || letter == '{';
        objects += letter == '{';
        depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
        if (depth > BODY_MAX_DEPTH)
            return refuse("it is nested more than 60 deep, which is the limit", err);
        if (values > BODY_MAX_VALUES || objects > BODY_MAX_OBJECTS)
            return refuse("it is over the limit of 1,048,576 values, or of 65,536 objects", err);
    }
    *ret_cost = text.size + values * VALUE_COST + objects * OBJECT_COST;
    return 0;
}

int body_read(struct str text, struct json_object **ret, size_t *ret_cost, struct err *err)
{
    AUTO(json_object) *value = NULL;
    if (measure(text, ret_cost, err) < 0)
        return -1;
    if (!str_is_utf8(text))
        return refuse("it is not UTF-8", err);
    if (json_parse(text, &value, err) < 0)
        return refuse(err->msg, err);
    if (!json_is_object(value))
        return refuse("it must be an object", err);
    *ret = TAKE(value);
    return 0;
}

void body_write(struct buf *out, struct json_object *value)
{
    struct str text;
    text.at = json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &text.size);
    buf_add_utf8(out, text);
}

void body_write_text(struct buf *out, struct str text)
{
    AUTO(json_object) *value = json_from_str(text);
    body_write(out, value);
}

struct json_object *body_fragment(char *json)
{
    struct json_object *value = json_object_new_boolean(true);
    json_object_set_serializer(value, json_object_userdata_to_json_string, json, json_object_free_userdata);
    return value;
}
