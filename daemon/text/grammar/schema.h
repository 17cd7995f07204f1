/* schema.h: reads what JSON schemas ask of one value, when all of them hold at once. */
#pragma once

#include "text/grammar/document.h"
#include "text/grammar/number_range.h"
#include "text/parse/tools.h"

enum { MAX_SCHEMAS = 128, MAX_ASSERTIONS = 256 };

/* JSON types are a set of `enum kind`. KIND_NUMBER without KIND_FRACTION means integers, and the reverse
 * means all other numbers. */
enum { KIND_FRACTION = 64, NUMBERS = KIND_NUMBER | KIND_FRACTION, ALL_KINDS = 127 };

/* What `not`, `if`, `oneOf` and their like come to, once a way to meet them has been chosen. */
struct assertion {
    enum assertion_kind {
        ASSERT_FAILS,      /* the value fails `schema`. alternatives.c chooses how, and adds that as more assertions */
        ASSERT_BREAKS,     /* the value fails the keyword `name` of `schema`, which is one without subschemas */
        ASSERT_LACKS,      /* the object has no property `name` */
        ASSERT_HAS,        /* the object has the property `name`, which fails `schema` unless that is NULL */
        ASSERT_ITEM_MEETS, /* the array has an item at `index`, which meets `schema` */
        ASSERT_ITEM_FAILS, /* the same, but the item fails `schema` */
        ASSERT_ITEMS_FAIL, /* each item of the array fails `schema` */
    } kind;
    int32_t index;
    struct json_object *schema;
    const char *name;
};

/* The schemas that one value must meet, with all that their `$ref` and `allOf` bring in. */
struct schemas {
    struct document *document;
    int count;
    struct schema_entry {
        struct json_object *schema;
        int parent;    /* the index of the schema that brought it in, or -1 */
        size_t chosen; /* the branch of its oneOf that is being written */
    } at[MAX_SCHEMAS];
    struct json_object *const *constant; /* NULL, or the one value that is being held against the schemas */
    unsigned excluded_kinds;
    int assertion_count;
    struct assertion assertions[MAX_ASSERTIONS];
};

// NOLINTBEGIN(bugprone-macro-parentheses): `assertion` is declared here
#define EACH_ASSERTION(each, schemas)                          \
    for (const struct assertion *each = (schemas)->assertions; \
         each < (schemas)->assertions + (schemas)->assertion_count; each++)
// NOLINTEND(bugprone-macro-parentheses)

/* Whether the assertion is that the value fails this keyword of its schema. */
static inline bool assertion_breaks(const struct assertion *assertion, const char *keyword)
{
    return assertion->kind == ASSERT_BREAKS && strcmp(assertion->name, keyword) == 0;
}

/* Checks a schema and adds it, so that later code can trust the types of its keywords. NULL adds nothing. */
void schemas_add(struct schemas *schemas, struct json_object *schema, int parent);

/* Adds an assertion, unless it is there already. */
void schemas_assert(struct schemas *schemas, struct assertion assertion);
void schemas_add_failed(struct schemas *schemas, struct json_object *schema);

/* Appends what identifies the schemas of a value, before any alternative is chosen; and adds them again from that. */
void schemas_write_key(const struct schemas *schemas, struct buf *key);
void schemas_add_key(struct schemas *schemas, struct str key);

/* A property's name. With no `text` it stands for the undeclared names that match just the patterns in a list. */
struct property_name {
    const char *text;
    const struct pattern_list {
        const char *pattern;
        const struct pattern_list *next;
    } * matched;
};

/* The subschemas that one schema has for a property. */
struct subschemas {
    int count;
    struct json_object *at[MAX_SCHEMAS];
};

void schema_find_property(struct document *document, struct json_object *schema, struct property_name name,
                          struct subschemas *ret);

/* Each adds what an object's or an array's schemas ask of one of its values. */
void schemas_add_property(struct schemas *schemas, const struct schemas *object, struct property_name name);
void schemas_add_item(struct schemas *schemas, const struct schemas *array, int32_t index);

/* Adds what an object's schemas ask of the names of its properties. */
void schemas_add_naming(struct schemas *schemas, const struct schemas *object);

/* The subschema that one schema has for an item, or NULL; and the number of items that have one of their own. */
struct json_object *schema_of_item(const struct json_object *schema, int32_t index);
int32_t schema_tuple_size(const struct json_object *schema);

/* The index from which on an array's schemas ask the same of each item. */
int32_t schemas_tuple_size(const struct schemas *array);

/* The first schema that has the keyword, or NULL. */
struct json_object *schemas_with(const struct schemas *schemas, const char *keyword);
struct json_object *schemas_with_unique_items(const struct schemas *schemas);

/* The kinds that a value of the keyword `type` allows. */
unsigned kinds_named(struct json_object *type);
unsigned schemas_kinds(const struct schemas *schemas);

/* If no schema has a `type`, the types that keywords such as `properties` apply to. Otherwise, or with none, all. */
unsigned schemas_hint(const struct schemas *schemas);

/* The tightest bounds on a count. */
enum counted { COUNTED_LENGTH, COUNTED_ITEMS, COUNTED_PROPERTIES };
int32_t schemas_min(const struct schemas *schemas, enum counted counted);
int32_t schemas_max(const struct schemas *schemas, enum counted counted);

struct interval schemas_interval(const struct schemas *schemas);

/* The numerals that the schemas allow, ignoring the enum and const that they must meet. */
struct graph schemas_numbers(const struct schemas *schemas);

/* The strings that the schemas allow, ignoring maxLength, and the enum and const that they must meet. */
struct graph schemas_strings(const struct schemas *schemas);

/* The values of a schema's `const`, or else of its `enum`. */
struct choices {
    bool given;
    size_t count;
    struct json_object *list, *only;
};

struct choices schema_choices(const struct json_object *schema);
struct choices schemas_choices(const struct schemas *schemas); /* the constant, or of the first schema that has any */

static inline struct json_object *choices_at(struct choices choices, size_t index)
{
    return choices.list ? json_item(choices.list, index) : choices.only;
}

/* Whether neither `const` nor `enum` excludes the value. */
bool schema_lists(struct document *document, const struct json_object *schema, struct json_object *value);

/* Whether the value is in each enum and const that it must meet, and in none that it must fail. The list `source`, if
 * the value came from one, is not searched. */
bool schemas_list(const struct schemas *schemas, struct json_object *value, const struct json_object *source);

/* The values of the schemas' first enum or const that their other keywords allow. A string must be among `strings`.
 * The caller frees `at`. */
struct values {
    struct json_object **at;
    size_t count;
};

struct values schemas_values(const struct schemas *schemas, const struct graph *strings);

bool values_are_same(struct compile_budget *budget, struct json_object *a, struct json_object *b);
unsigned value_kind(struct json_object *value);
struct number value_number(struct json_object *value);

/* The steps to charge for reading a number, or a list's numbers, beyond the usual: it may have any count of digits. */
size_t value_digit_steps(struct json_object *value);

/* formats.c: A pattern whose matches all have that `format`, though they may not be all that do. It is NULL for a
 * format that asks nothing of a string. */
const char *format_pattern(const char *name);

/* A pattern that all strings of that format match, so that any other string fails it; or NULL. */
const char *format_outline(const char *name);
