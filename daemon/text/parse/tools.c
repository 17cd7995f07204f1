#include "text/parse/tools.h"

#include "proto/util/mem.h"
#include "text/parse/loose_json.h"
#include "text/parse/scan.h"

/* References may go in circles. */
enum { MAX_SCHEMAS_VISITED = 256 };

struct json_object *tools_find(const struct json_object *tools, struct str name)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *function = json_get(json_item(tools, i), "function");
        if (str_equal(json_str(json_get(function, "name")), name))
            return function;
    }
    return NULL;
}

struct json_object *tools_parameter(const struct json_object *function, struct str key)
{
    AUTO_FREE char *name = xstrndup(key.at, key.size);
    return json_get(json_get(json_get(function, "parameters"), "properties"), name);
}

unsigned kind_named(struct json_object *type)
{
    static const struct {
        const char *name;
        enum kind kind;
    } types[] = { { "string", KIND_STRING },   { "integer", KIND_NUMBER }, { "number", KIND_NUMBER },
                  { "boolean", KIND_BOOLEAN }, { "null", KIND_NULL },      { "array", KIND_ARRAY },
                  { "object", KIND_OBJECT } };
    for (size_t i = 0; i < COUNT(types); i++)
        if (str_is(json_str(type), types[i].name))
            return types[i].kind;
    return 0;
}

unsigned kind_of_value(const struct json_object *value)
{
    static const enum kind kinds[] = {
        [json_type_null] = KIND_NULL,     [json_type_boolean] = KIND_BOOLEAN, [json_type_double] = KIND_NUMBER,
        [json_type_int] = KIND_NUMBER,    [json_type_object] = KIND_OBJECT,   [json_type_array] = KIND_ARRAY,
        [json_type_string] = KIND_STRING,
    };
    return kinds[json_object_get_type(value)];
}

unsigned kind_begun_by(char first)
{
    static const struct {
        const char *firsts;
        enum kind kind;
    } kinds[] = { { "-0123456789", KIND_NUMBER },
                  { "tTfF", KIND_BOOLEAN },
                  { "nN", KIND_NULL },
                  { "[", KIND_ARRAY },
                  { "{", KIND_OBJECT } };
    for (size_t i = 0; i < COUNT(kinds) && first; i++)
        if (strchr(kinds[i].firsts, first))
            return kinds[i].kind;
    return KIND_STRING;
}

/* The kinds that a schema names, or 0. */
static unsigned kinds_allowed(struct json_object *root, const struct json_object *schema, int *visits)
{
    static const char *const combiners[] = { "anyOf", "oneOf", "allOf" };
    if (++*visits > MAX_SCHEMAS_VISITED)
        return 0;
    struct json_object *type = json_get(schema, "type"), *choices = json_get(schema, "enum"), *target;
    unsigned kinds = kind_named(type) | (json_flag(schema, "nullable", false) ? KIND_NULL : 0);
    for (size_t i = 0; i < json_length(type); i++)
        kinds |= kind_named(json_item(type, i));
    for (size_t i = 0; i < json_length(choices); i++)
        kinds |= kind_of_value(json_item(choices, i));
    if (json_get(schema, "const"))
        kinds |= kind_of_value(json_get(schema, "const"));
    for (size_t i = 0; i < COUNT(combiners); i++)
        for (size_t j = 0; j < json_length(json_get(schema, combiners[i])); j++)
            kinds |= kinds_allowed(root, json_item(json_get(schema, combiners[i]), j), visits);
    const char *reference = json_text(schema, "$ref", "");
    if (reference[0] == '#' && json_pointer_get(root, reference + 1, &target) == 0)
        kinds |= kinds_allowed(root, target, visits);
    return kinds;
}

unsigned tools_kinds(const struct json_object *function, struct str key)
{
    return kinds_allowed(json_get(function, "parameters"), tools_parameter(function, key), &(int){ 0 });
}

void tools_type_value(unsigned allowed, struct str text, struct buf *out)
{
    AUTO_BUF struct buf json = { 0 };
    struct str rest = text;
    bool is_json = loose_json_read(&rest, &json) && is_blank(rest);
    unsigned kind = is_json ? kind_begun_by(json.at[0]) : KIND_STRING;
    /* A value of the wrong type is passed on, for the tool to object to. */
    if (kind != KIND_STRING && (allowed & kind || !(allowed & KIND_STRING)))
        buf_add(out, buf_str(&json));
    else
        json_text_quote(text, out);
}
