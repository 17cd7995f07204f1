#include "text/grammar/schema.h"

#include "text/grammar/keywords.h"

#include <ctype.h>
#include <math.h>

enum { MAX_STEP = 1000 };

/* Appends the path from `value` to `wanted`, if it is in there. */
static bool find_path(struct json_object *value, const struct json_object *wanted, struct buf *path)
{
    size_t size = path->size;
    for (size_t i = 0; i < json_length(value) && value != wanted; i++, path->size = size) {
        buf_format(path, "/%zu", i);
        if (find_path(json_item(value, i), wanted, path))
            return true;
    }
    if (value == wanted || !json_is_object(value))
        return value == wanted;
    json_object_object_foreach (value, name, member) {
        buf_format(path, "/%.*s", (int)str_valid_utf8((struct str){ name, strnlen(name, 60) }), name);
        if (find_path(member, wanted, path))
            return true;
        path->size = size;
    }
    return false;
}

/* Puts the keyword and its place before the fault. */
static void locate(const struct document *document, struct json_object *schema, const char *keyword)
{
    AUTO_BUF struct buf path = { 0 };
    find_path(document->root, schema, &path);
    struct str shown = { buf_str(&path).at, MIN(path.size, 400) };
    err_prefix(&document->budget->fault, "\"%s\" at #%.*s", keyword, (int)str_valid_utf8(shown), shown.at);
}

void schema_refuse(const struct document *document, struct json_object *schema, enum err_code code, const char *keyword,
                   const char *why)
{
    if (document->budget->fault.code)
        return;
    err_write(&document->budget->fault, code, "it %s", why);
    locate(document, schema, keyword);
}

/* A reference is a URI's fragment, so it may have bytes such as %20. */
static struct json_object *resolve(const struct document *document, struct json_object *schema)
{
    const char *reference = json_text(schema, "$ref", NULL);
    if (!reference)
        return NULL;
    if (strcmp(reference, "#") != 0 && !starts_with(reference, "#/")) {
        schema_refuse(document, schema, ERR_UNSUPPORTED, "$ref",
                      "must point into this schema, as \"#/$defs/NAME\" does");
        return NULL;
    }
    AUTO_BUF struct buf pointer = { 0 };
    for (const char *at = reference + 1; *at; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
            at += 2;
        }
        buf_add(&pointer, (struct str){ &byte, 1 });
    }
    struct json_object *target = NULL;
    if (json_pointer_get(document->root, buf_str(&pointer).at, &target) != 0 || !target)
        schema_refuse(document, schema, ERR_INVALID_REQUEST, "$ref", "points to nothing");
    return target;
}

void schemas_add(struct schemas *schemas, struct json_object *schema, int parent)
{
    const struct document *document = schemas->document;
    if (!schema)
        return;
    for (int above = parent; above >= 0; above = schemas->at[above].parent)
        if (schemas->at[above].schema == schema)
            schema_refuse(document, schemas->at[parent].schema, ERR_INVALID_REQUEST, "$ref",
                          "leads back to itself with no property or item between");
    for (int i = 0; i < schemas->count; i++)
        if (schemas->at[i].schema == schema)
            return;
    if (schemas->count == MAX_SCHEMAS)
        err_write_first(&document->budget->fault, ERR_UNSUPPORTED,
                        "$ref, allOf, anyOf and oneOf put over %d schemas on one value", MAX_SCHEMAS);
    keywords_check(document, schema);
    if (document->budget->fault.code)
        return;
    int self = schemas->count++;
    schemas->at[self] = (struct schema_entry){ schema, parent };
    schemas_add(schemas, resolve(document, schema), self);
    struct json_object *all = json_get(schema, "allOf");
    for (size_t i = 0; i < json_length(all) && budget_spend(document->budget, 2); i++)
        schemas_add(schemas, json_item(all, i), self);
}

void schemas_add_property(struct schemas *schemas, const struct schemas *object, const char *name)
{
    for (int i = 0; i < object->count && budget_spend(schemas->document->budget, 4); i++) {
        struct json_object *schema = object->at[i].schema;
        struct json_object *declared = name ? json_get(json_get(schema, "properties"), name) : NULL;
        schemas_add(schemas, declared ?: json_get(schema, "additionalProperties"), -1);
    }
}

struct json_object *schemas_with(const struct schemas *schemas, const char *keyword)
{
    for (int i = 0; i < schemas->count; i++)
        if (json_get(schemas->at[i].schema, keyword))
            return schemas->at[i].schema;
    return NULL;
}

static unsigned kinds_named(struct json_object *type)
{
    unsigned kinds = kind_named(type) | (str_is(json_str(type), "number") ? KIND_FRACTION : 0);
    for (size_t i = 0; i < json_length(type); i++)
        kinds |= kinds_named(json_item(type, i));
    return kinds;
}

unsigned schemas_kinds(const struct schemas *schemas)
{
    unsigned kinds = ALL_KINDS;
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *schema = schemas->at[i].schema, *type = json_get(schema, "type");
        if (keywords_forbid_all(schema))
            return 0;
        if (budget_spend(schemas->document->budget, 2 + 4 * json_length(type)) && type)
            kinds &= kinds_named(type);
    }
    return kinds;
}

unsigned schemas_hint(const struct schemas *schemas)
{
    unsigned kinds = 0;
    for (int i = 0; i < schemas->count && budget_spend(schemas->document->budget, 40); i++)
        kinds |= keywords_hint(schemas->at[i].schema);
    return kinds && !schemas_with(schemas, "type") ? kinds : ALL_KINDS;
}

static int32_t count_of(const struct json_object *schema, const char *keyword, int32_t fallback)
{
    struct json_object *count = json_get(schema, keyword);
    return count ? (int32_t)fminl(value_number(count).value, INT32_MAX) : fallback;
}

int32_t schemas_min(const struct schemas *schemas, const char *keyword)
{
    int32_t min = 0;
    for (int i = 0; i < schemas->count; i++)
        min = MAX(min, count_of(schemas->at[i].schema, keyword, 0));
    return min;
}

int32_t schemas_max(const struct schemas *schemas, const char *keyword)
{
    int32_t max = INT32_MAX;
    for (int i = 0; i < schemas->count; i++)
        max = MIN(max, count_of(schemas->at[i].schema, keyword, INT32_MAX));
    return max;
}

/* `sign` is 1 for a lower bound and -1 for an upper. In draft 4 the second keyword is a flag on the first. */
static void tighten(struct bound *bound, int sign, const struct json_object *schema, const char *inclusive,
                    const char *exclusive)
{
    for (int i = 0; i < 2; i++) {
        struct json_object *limit = json_get(schema, i ? exclusive : inclusive);
        if (!json_is_number(limit))
            continue;
        struct bound other = { value_number(limit), i || json_flag(schema, exclusive, false) };
        int order = sign * number_compare(other.number, bound->number);
        if (order > 0 || (order == 0 && other.exclusive))
            *bound = other;
    }
}

struct interval schemas_interval(const struct schemas *schemas)
{
    struct interval interval = { { { -INFINITY } }, { { INFINITY } }, !(schemas_kinds(schemas) & KIND_FRACTION), 1 };
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *schema = schemas->at[i].schema, *step = json_get(schema, "multipleOf");
        tighten(&interval.low, 1, schema, "minimum", "exclusiveMinimum");
        tighten(&interval.high, -1, schema, "maximum", "exclusiveMaximum");
        if (!step)
            continue;
        int32_t common = interval.step;
        while (common <= MAX_STEP && fmodl(common, value_number(step).value) != 0)
            common += interval.step;
        if (common > MAX_STEP || value_kind(step) != KIND_NUMBER)
            schema_refuse(schemas->document, schema, ERR_UNSUPPORTED, "multipleOf",
                          "can be enforced only for a whole number up to 1000");
        budget_spend(schemas->document->budget, common);
        interval.step = MIN(common, MAX_STEP);
        interval.integer = true;
    }
    return interval;
}

/* The first pattern is taken as it is, since each one after it must be made deterministic, which can be costly. */
static void keep_matches(struct graph *strings, const struct document *document, struct json_object *schema,
                         const char *keyword, struct str pattern)
{
    if (pattern.size == 0 || document->budget->fault.code)
        return;
    AUTO_GRAPH struct graph matches = pattern_language(document->budget, pattern);
    if (strings->budget) {
        language_keep(strings, &matches);
    } else {
        *strings = matches;
        matches = (struct graph){ 0 };
    }
    if (document->budget->fault.code)
        locate(document, schema, keyword);
}

struct graph schemas_strings(const struct schemas *schemas)
{
    const struct document *document = schemas->document;
    struct graph strings = { 0 };
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *schema = schemas->at[i].schema, *pattern = json_get(schema, "pattern");
        const char *name = json_text(schema, "format", NULL), *format = name ? format_pattern(name) : "";
        /* zod has many formats of its own, and spells each out as a pattern. Those such as int32 are not for strings.
         */
        if (!format && !pattern && schemas_kinds(schemas) & KIND_STRING)
            schema_refuse(document, schema, ERR_UNSUPPORTED, "format",
                          "is not one that can be enforced; use a pattern");
        keep_matches(&strings, document, schema, "pattern", json_str(pattern));
        keep_matches(&strings, document, schema, "format", str_of(format ?: ""));
    }
    int32_t min = schemas_min(schemas, "minLength");
    if (!strings.budget)
        return language_of_length(document->budget, min);
    if (min > strings.costs[START]) {
        AUTO_GRAPH struct graph long_enough = language_of_length(document->budget, min);
        language_keep(&strings, &long_enough);
    }
    return strings;
}

struct choices schema_choices(const struct json_object *schema)
{
    struct json_object *only, *list = json_get(schema, "enum");
    if (json_object_object_get_ex(schema, "const", &only))
        return (struct choices){ true, 1, .only = only };
    return (struct choices){ list != NULL, json_length(list), list };
}

struct choices schemas_choices(const struct schemas *schemas)
{
    struct choices choices = { 0 };
    for (int i = 0; i < schemas->count && !choices.given; i++)
        choices = schema_choices(schemas->at[i].schema);
    return choices;
}

struct number value_number(struct json_object *value)
{
    const char *digits = number_digits(value);
    if (digits)
        return (struct number){ strtold(digits, NULL), digits + (*digits == '-') };
    if (!json_object_is_type(value, json_type_int))
        return (struct number){ json_object_get_double(value) };
    int64_t integer = json_object_get_int64(value);
    return (struct number){ integer < 0 ? (long double)integer : json_object_get_uint64(value) };
}

size_t value_digit_steps(struct json_object *value)
{
    const char *digits = number_digits(value);
    size_t steps = digits ? 4 * strlen(digits) : 0;
    for (size_t i = 0; i < json_length(value); i++)
        steps += json_is_number(json_item(value, i)) ? value_digit_steps(json_item(value, i)) : 0;
    return steps;
}

unsigned value_kind(struct json_object *value)
{
    return json_is_number(value) && !number_is_integer(value_number(value)) ? KIND_FRACTION : kind_of_value(value);
}

/* Unlike json_object_equal(), this takes 1 and 1.0 for the same. */
static bool is_same(struct compile_budget *budget, struct json_object *a, struct json_object *b)
{
    if (!budget_spend(budget, 1 + json_str(a).size / 64) || kind_of_value(a) != kind_of_value(b))
        return false;
    if (json_is_number(a))
        return budget_spend(budget, value_digit_steps(a) + value_digit_steps(b)) &&
               number_compare(value_number(a), value_number(b)) == 0;
    if (kind_of_value(a) == KIND_ARRAY) {
        size_t same = 0;
        while (same < json_length(a) && is_same(budget, json_item(a, same), json_item(b, same)))
            same++;
        return same == json_length(a) && same == json_length(b);
    }
    if (kind_of_value(a) != KIND_OBJECT)
        return json_object_equal(a, b);
    json_object_object_foreach (a, name, member) {
        struct json_object *other;
        if (!json_object_object_get_ex(b, name, &other) || !is_same(budget, member, other))
            return false;
    }
    return json_object_object_length(a) == json_object_object_length(b);
}

bool schema_lists(const struct document *document, const struct json_object *schema, struct json_object *value)
{
    struct json_object *only, *list = json_get(schema, "enum");
    if (json_object_object_get_ex(schema, "const", &only) && !is_same(document->budget, only, value))
        return false;
    for (size_t i = 0; i < json_length(list) && !document->budget->fault.code; i++)
        if (is_same(document->budget, json_item(list, i), value))
            return true;
    return !list;
}
