/* schema.h: reads what JSON schemas ask of one value, when all of them hold at once. */
#pragma once

#include "text/grammar/language.h"
#include "text/grammar/number_range.h"
#include "text/parse/tools.h"

enum { MAX_SCHEMAS = 64 };

/* JSON types are a set of `enum kind`. KIND_NUMBER without KIND_FRACTION means integers. */
enum { KIND_FRACTION = 64, ALL_KINDS = 127 };

struct document {
    struct json_object *root; /* what `$ref` is resolved against */
    struct compile_budget *budget;
};

/* The schemas that one value must meet, with all that their `$ref` and `allOf` bring in. */
struct schemas {
    const struct document *document;
    int count;
    struct schema_entry {
        struct json_object *schema;
        int parent;    /* the index of the schema that brought it in, or -1 */
        size_t chosen; /* the branch of its oneOf that is being written */
    } at[MAX_SCHEMAS];
};

/* Checks a schema and adds it, so that later code can trust the types of its keywords. NULL adds nothing. */
void schemas_add(struct schemas *schemas, struct json_object *schema, int parent);

/* Adds what an object's schemas ask of one property, or if `name` is NULL of any that they do not declare. */
void schemas_add_property(struct schemas *schemas, const struct schemas *object, const char *name);

/* The first schema that has the keyword, or NULL. */
struct json_object *schemas_with(const struct schemas *schemas, const char *keyword);

unsigned schemas_kinds(const struct schemas *schemas);

/* If no schema has a `type`, the types that keywords such as `properties` apply to. Otherwise, or with none, all. */
unsigned schemas_hint(const struct schemas *schemas);

/* The tightest of a keyword such as minItems, or maxItems. */
int32_t schemas_min(const struct schemas *schemas, const char *keyword);
int32_t schemas_max(const struct schemas *schemas, const char *keyword);

struct interval schemas_interval(const struct schemas *schemas);

/* The strings that the schemas allow, ignoring maxLength, enum and const. */
struct graph schemas_strings(const struct schemas *schemas);

/* The values of a schema's `const`, or else of its `enum`. */
struct choices {
    bool given;
    size_t count;
    struct json_object *list, *only;
};

struct choices schema_choices(const struct json_object *schema);
struct choices schemas_choices(const struct schemas *schemas); /* of the first schema that has any */

static inline struct json_object *choices_at(struct choices choices, size_t index)
{
    return choices.list ? json_item(choices.list, index) : choices.only;
}

/* Whether neither `const` nor `enum` excludes the value. */
bool schema_lists(const struct document *document, const struct json_object *schema, struct json_object *value);

unsigned value_kind(struct json_object *value);
struct number value_number(struct json_object *value);

/* The steps to charge for reading a number, or a list's numbers, beyond the usual: it may have any count of digits. */
size_t value_digit_steps(struct json_object *value);

/* Records a fault that names the keyword and its place. */
void schema_refuse(const struct document *document, struct json_object *schema, enum err_code code, const char *keyword,
                   const char *why);

/* formats.c: A pattern whose matches all have that `format`, though they may not be all that do. It is empty for a
 * format that asks nothing of a string, and NULL for one that is not known. */
const char *format_pattern(const char *name);
