#include "text/grammar/keywords.h"

#include <math.h>

static bool is_map(struct json_object *value)
{
    /* Lua spells an empty map as a list. */
    return json_is_object(value) || (json_is_array(value) && json_length(value) == 0);
}

static bool is_schema(struct json_object *value)
{
    return is_map(value) || json_object_is_type(value, json_type_boolean);
}

static bool is_list(struct json_object *value)
{
    return json_is_array(value);
}

static bool is_list_of(struct json_object *value, bool (*is_item)(struct json_object *))
{
    for (size_t i = 0; i < json_length(value); i++)
        if (!is_item(json_item(value, i)))
            return false;
    return is_list(value);
}

static bool is_text(struct json_object *value)
{
    return json_is_string(value) && str_is_utf8(json_str(value));
}

static bool is_name(struct json_object *value)
{
    return is_text(value) && strlen(json_str(value).at) == json_str(value).size;
}

static bool is_names(struct json_object *value)
{
    return is_list_of(value, is_name);
}

static bool is_schemas(struct json_object *value)
{
    return is_list_of(value, is_schema);
}

static bool is_items(struct json_object *value)
{
    return is_schema(value) || is_schemas(value);
}

static bool is_properties(struct json_object *value)
{
    if (!json_is_object(value))
        return is_map(value);
    json_object_object_foreach (value, name, schema)
        if (!is_schema(schema) || str_valid_utf8(str_of(name)) < strlen(name))
            return false;
    return true;
}

static bool is_type(struct json_object *value)
{
    return kind_named(value) != 0;
}

static bool is_types(struct json_object *value)
{
    return is_type(value) || is_list_of(value, is_type);
}

/* Within the range of a double, since a bound is written out with no exponent. */
static bool is_number(struct json_object *value)
{
    double real = json_object_get_double(value);
    return json_is_number(value) && isfinite(real) && (real != 0 || !number_digits(value));
}

static bool is_number_or_flag(struct json_object *value)
{
    return is_number(value) || json_object_is_type(value, json_type_boolean);
}

static bool is_count(struct json_object *value)
{
    return is_number(value) && value_kind(value) == KIND_NUMBER && value_number(value).value >= 0;
}

static bool is_positive(struct json_object *value)
{
    return is_number(value) && value_number(value).value > 0;
}

static bool is_flag(struct json_object *value)
{
    return json_object_is_type(value, json_type_boolean);
}

static bool is_dependencies(struct json_object *value)
{
    if (!json_is_object(value))
        return is_map(value);
    json_object_object_foreach (value, name, needed)
        if (!(is_schema(needed) || is_names(needed)) || !str_is_utf8(str_of(name)))
            return false;
    return true;
}

static const struct {
    const char *name;
    bool (*fits)(struct json_object *value);
    const char *otherwise;
    unsigned about;
} enforced[] = {
    { "type", is_types, "must be the name of a JSON type, or a list of them" },
    { "enum", is_list, "must be a list" },
    { "$ref", is_name, "must be a string" },
    { "allOf", is_schemas, "must be a list of schemas" },
    { "anyOf", is_schemas, "must be a list of schemas" },
    { "oneOf", is_schemas, "must be a list of schemas" },
    { "not", is_schema, "must be a schema" },
    { "if", is_schema, "must be a schema" },
    { "then", is_schema, "must be a schema" },
    { "else", is_schema, "must be a schema" },
    { "patternProperties", is_properties, "must be a map of schemas", KIND_OBJECT },
    { "dependencies", is_dependencies, "must be a map of schemas or of lists of strings", KIND_OBJECT },
    { "dependentRequired", is_dependencies, "must be a map of lists of strings", KIND_OBJECT },
    { "dependentSchemas", is_properties, "must be a map of schemas", KIND_OBJECT },
    { "properties", is_properties, "must be a map of schemas", KIND_OBJECT },
    { "required", is_names, "must be a list of strings", KIND_OBJECT },
    { "additionalProperties", is_schema, "must be a schema", KIND_OBJECT },
    { "propertyNames", is_schema, "must be a schema", KIND_OBJECT },
    { "minProperties", is_count, "must be a count", KIND_OBJECT },
    { "maxProperties", is_count, "must be a count", KIND_OBJECT },
    { "items", is_items, "must be a schema", KIND_ARRAY },
    { "prefixItems", is_schemas, "must be a list of schemas", KIND_ARRAY },
    { "additionalItems", is_schema, "must be a schema", KIND_ARRAY },
    { "contains", is_schema, "must be a schema", KIND_ARRAY },
    { "minContains", is_count, "must be a count", KIND_ARRAY },
    { "uniqueItems", is_flag, "must be true or false", KIND_ARRAY },
    { "minItems", is_count, "must be a count", KIND_ARRAY },
    { "maxItems", is_count, "must be a count", KIND_ARRAY },
    { "minLength", is_count, "must be a count", KIND_STRING },
    { "maxLength", is_count, "must be a count", KIND_STRING },
    { "pattern", is_text, "must be a string", KIND_STRING },
    { "format", is_name, "must be a string", KIND_STRING },
    { "minimum", is_number, "must be a number", NUMBERS },
    { "maximum", is_number, "must be a number", NUMBERS },
    { "exclusiveMinimum", is_number_or_flag, "must be a number", NUMBERS },
    { "exclusiveMaximum", is_number_or_flag, "must be a number", NUMBERS },
    { "multipleOf", is_positive, "must be a number above 0", NUMBERS },
};

static const char *const refused[] = { "maxContains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef",
                                       "$recursiveRef" };

const char *const DEPENDENCY_KEYWORDS[3] = { "dependencies", "dependentRequired", "dependentSchemas" };

bool keywords_in_draft(const struct document *document, const char *keyword)
{
    static const struct {
        const char *name;
        enum draft first, last;
    } spans[] = {
        { "const", DRAFT_6, DRAFT_2020 },
        { "contains", DRAFT_6, DRAFT_2020 },
        { "propertyNames", DRAFT_6, DRAFT_2020 },
        { "if", DRAFT_7, DRAFT_2020 },
        { "dependencies", DRAFT_4, DRAFT_7 },
        { "dependentRequired", DRAFT_2019, DRAFT_2020 },
        { "dependentSchemas", DRAFT_2019, DRAFT_2020 },
        { "prefixItems", DRAFT_2020, DRAFT_2020 },
    };
    for (size_t i = 0; i < COUNT(spans) && document->draft != DRAFT_UNNAMED; i++)
        if (strcmp(spans[i].name, keyword) == 0)
            return spans[i].first <= document->draft && document->draft <= spans[i].last;
    return true;
}

bool keywords_forbid_all(const struct json_object *schema)
{
    if (json_object_is_type(schema, json_type_boolean))
        return !json_object_get_boolean(schema);
    struct json_object *other = json_get(schema, "not");
    if (json_is_object(other))
        return json_object_object_length(other) == 0;
    return is_map(other) || json_flag(schema, "not", false);
}

void keywords_check(struct document *document, struct json_object *schema)
{
    if (!is_schema(schema))
        err_write_first(&document->budget->fault, ERR_INVALID_REQUEST, "a schema must be a map, true or false");
    if (!json_is_object(schema) || !budget_spend(document->budget, 2))
        return;
    /* A schema is met once for each alternative that it is part of. */
    int32_t *checked = table_value(&document->checked, (const void *)&schema, sizeof(struct json_object *));
    if (*checked)
        return;
    *checked = true;
    for (size_t i = 0; i < COUNT(enforced); i++) {
        struct json_object *value = json_get(schema, enforced[i].name);
        bool is_object = json_is_object(value);
        size_t size = is_object ? (size_t)json_object_object_length(value) : json_length(value);
        if (budget_spend(document->budget, 2 + size + json_str(value).size + value_digit_steps(value)) && value &&
            !enforced[i].fits(value))
            schema_refuse(document, schema, ERR_INVALID_REQUEST, enforced[i].name, enforced[i].otherwise);
    }
    budget_spend(document->budget, value_digit_steps(json_get(schema, "const")));
    for (size_t i = 0; i < COUNT(refused); i++)
        if (json_get(schema, refused[i]))
            schema_refuse(document, schema, ERR_UNSUPPORTED, refused[i], "cannot be enforced; leave it out");
    if (json_get(schema, "contains") && json_number(schema, "minContains", 1) != 1)
        schema_refuse(document, schema, ERR_UNSUPPORTED, "minContains", "can be enforced only as 1");
    if (schema != document->root && json_get(schema, "$id") &&
        (json_get(schema, "$defs") || json_get(schema, "definitions")))
        schema_refuse(document, schema, ERR_UNSUPPORTED, "$id",
                      "begins a schema of its own; move its $defs to the root");
}

unsigned keywords_hint(const struct json_object *schema)
{
    unsigned kinds = 0;
    for (size_t i = 0; i < COUNT(enforced); i++)
        kinds |= json_get(schema, enforced[i].name) ? enforced[i].about : 0;
    return kinds;
}
