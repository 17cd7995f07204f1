#include "text/grammar/schema.h"

#include "text/grammar/keywords.h"

#include <math.h>

void schemas_add(struct schemas *schemas, struct json_object *schema, int parent)
{
    struct document *document = schemas->document;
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
    schemas_add(schemas, schema_resolve(document, schema), self);
    schemas_add_failed(schemas, json_get(schema, "not"));
    struct json_object *all = json_get(schema, "allOf");
    for (size_t i = 0; i < json_length(all) && budget_spend(document->budget, 2); i++)
        schemas_add(schemas, json_item(all, i), self);
}

void schemas_assert(struct schemas *schemas, struct assertion assertion)
{
    struct compile_budget *budget = schemas->document->budget;
    if (!budget_spend(budget, 1 + schemas->assertion_count / 2 + strlen(assertion.name ?: "") / 8))
        return;
    EACH_ASSERTION(known, schemas)
    if (known->kind == assertion.kind && known->schema == assertion.schema && known->index == assertion.index &&
        strcmp(known->name ?: "", assertion.name ?: "") == 0)
        return;
    if (schemas->assertion_count == MAX_ASSERTIONS)
        err_write(&budget->fault, ERR_UNSUPPORTED,
                  "not, if, oneOf and dependencies put over %d conditions on one value", MAX_ASSERTIONS);
    else
        schemas->assertions[schemas->assertion_count++] = assertion;
}

void schemas_add_failed(struct schemas *schemas, struct json_object *schema)
{
    if (schema)
        schemas_assert(schemas, (struct assertion){ ASSERT_FAILS, .schema = schema });
}

/* A key is a list of these. */
struct key_part {
    struct json_object *schema;
    uintptr_t failed;
};

void schemas_write_key(const struct schemas *schemas, struct buf *key)
{
    for (int i = 0; i < schemas->count; i++)
        buf_add(key,
                (struct str){ (const char *)&(struct key_part){ schemas->at[i].schema }, sizeof(struct key_part) });
    EACH_ASSERTION(each, schemas)
    buf_add(key, (struct str){ (const char *)&(struct key_part){ each->schema, true }, sizeof(struct key_part) });
    budget_spend(schemas->document->budget, 4 + key->size / 8);
}

void schemas_add_key(struct schemas *schemas, struct str key)
{
    struct key_part part;
    for (size_t at = 0; at < key.size; at += sizeof part) {
        memcpy(&part, key.at + at, sizeof part);
        if (part.failed)
            schemas_add_failed(schemas, part.schema);
        else
            schemas_add(schemas, part.schema, -1);
    }
}

static bool name_matches(struct document *document, struct json_object *schema, struct property_name name,
                         const char *pattern)
{
    if (name.text)
        return language_has(schema_pattern(document, schema, "patternProperties", str_of(pattern)), str_of(name.text));
    const struct pattern_list *list = name.matched;
    while (list && budget_spend(document->budget, 1 + strlen(pattern) / 8) && strcmp(list->pattern, pattern) != 0)
        list = list->next;
    return list != NULL;
}

void schema_find_property(struct document *document, struct json_object *schema, struct property_name name,
                          struct subschemas *ret)
{
    struct json_object *patterns = json_get(schema, "patternProperties");
    ret->at[0] = name.text ? json_get(json_get(schema, "properties"), name.text) : NULL;
    ret->count = ret->at[0] != NULL;
    if (json_is_object(patterns)) {
        json_object_object_foreach (patterns, pattern, subschema) {
            if (!budget_spend(document->budget, 2) || !name_matches(document, schema, name, pattern))
                continue;
            if (ret->count == MAX_SCHEMAS)
                budget_give_up(document->budget);
            else
                ret->at[ret->count++] = subschema;
        }
    }
    if (ret->count == 0 && (ret->at[0] = json_get(schema, "additionalProperties")))
        ret->count = 1;
}

void schemas_add_property(struct schemas *schemas, const struct schemas *object, struct property_name name)
{
    for (int i = 0; i < object->count && budget_spend(schemas->document->budget, 6); i++) {
        struct subschemas found;
        schema_find_property(schemas->document, object->at[i].schema, name, &found);
        for (int j = 0; j < found.count; j++)
            schemas_add(schemas, found.at[j], -1);
    }
    budget_spend(schemas->document->budget, 4 + object->assertion_count / 2);
    EACH_ASSERTION(each, object)
    {
        if (each->kind == ASSERT_HAS && name.text && strcmp(each->name, name.text) == 0)
            schemas_add_failed(schemas, each->schema);
        if (each->kind == ASSERT_LACKS && name.text && strcmp(each->name, name.text) == 0)
            schemas->excluded_kinds = ALL_KINDS;
    }
}

void schemas_add_naming(struct schemas *schemas, const struct schemas *object)
{
    schemas->excluded_kinds = ALL_KINDS & ~KIND_STRING;
    for (int i = 0; i < object->count; i++)
        schemas_add(schemas, json_get(object->at[i].schema, "propertyNames"), -1);
}

/* Before 2020 a tuple was a list in `items`. */
static struct json_object *tuple_of(const struct json_object *schema)
{
    return json_get(schema, "prefixItems") ?: json_get(schema, "items");
}

int32_t schema_tuple_size(const struct json_object *schema)
{
    return (int32_t)json_length(tuple_of(schema));
}

struct json_object *schema_of_item(const struct json_object *schema, int32_t index)
{
    struct json_object *rest = json_get(schema, "items");
    return json_item(tuple_of(schema), index) ?: json_is_array(rest) ? json_get(schema, "additionalItems") : rest;
}

static bool is_about_an_item(const struct assertion *assertion)
{
    return assertion->kind == ASSERT_ITEM_MEETS || assertion->kind == ASSERT_ITEM_FAILS;
}

int32_t schemas_tuple_size(const struct schemas *array)
{
    int32_t size = 0;
    for (int i = 0; i < array->count; i++)
        size = MAX(size, schema_tuple_size(array->at[i].schema));
    EACH_ASSERTION(each, array)
    size = MAX(size, is_about_an_item(each) ? each->index + 1 : 0);
    return size;
}

void schemas_add_item(struct schemas *schemas, const struct schemas *array, int32_t index)
{
    for (int i = 0; i < array->count && budget_spend(schemas->document->budget, 8); i++) {
        struct json_object *schema = array->at[i].schema, *items = json_get(schema, "items");
        schemas_add(schemas, schema_of_item(schema, index), -1);
        if (schemas->document->draft < DRAFT_2020) /* these drafts have no prefixItems to exempt an item */
            schemas_add(schemas, json_is_array(items) ? json_item(items, index) : items, -1);
    }
    budget_spend(schemas->document->budget, 4 + array->assertion_count / 2);
    EACH_ASSERTION(each, array)
    {
        if (each->kind == ASSERT_ITEM_MEETS && each->index == index)
            schemas_add(schemas, each->schema, -1);
        if (each->kind == ASSERT_ITEMS_FAIL || (each->kind == ASSERT_ITEM_FAILS && each->index == index))
            schemas_add_failed(schemas, each->schema);
    }
}

struct json_object *schemas_with(const struct schemas *schemas, const char *keyword)
{
    for (int i = 0; i < schemas->count; i++)
        if (json_get(schemas->at[i].schema, keyword))
            return schemas->at[i].schema;
    return NULL;
}

struct json_object *schemas_with_unique_items(const struct schemas *schemas)
{
    for (int i = 0; i < schemas->count; i++)
        if (json_flag(schemas->at[i].schema, "uniqueItems", false))
            return schemas->at[i].schema;
    return NULL;
}

unsigned kinds_named(struct json_object *type)
{
    unsigned kinds = kind_named(type) | (str_is(json_str(type), "number") ? KIND_FRACTION : 0);
    for (size_t i = 0; i < json_length(type); i++)
        kinds |= kinds_named(json_item(type, i));
    return kinds;
}

unsigned schemas_kinds(const struct schemas *schemas)
{
    unsigned kinds = ALL_KINDS & ~schemas->excluded_kinds;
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

static const char *const COUNT_KEYWORDS[][2] = {
    [COUNTED_LENGTH] = { "minLength", "maxLength" },
    [COUNTED_ITEMS] = { "minItems", "maxItems" },
    [COUNTED_PROPERTIES] = { "minProperties", "maxProperties" },
};

int32_t schemas_min(const struct schemas *schemas, enum counted counted)
{
    const char *const *keywords = COUNT_KEYWORDS[counted];
    int32_t min = 0;
    for (int i = 0; i < schemas->count; i++)
        min = MAX(min, count_of(schemas->at[i].schema, keywords[0], 0));
    EACH_ASSERTION(each, schemas)
    {
        if (assertion_breaks(each, keywords[1]))
            min = MAX(min, MIN(count_of(each->schema, keywords[1], 0), INT32_MAX - 1) + 1);
        if (counted == COUNTED_ITEMS && is_about_an_item(each))
            min = MAX(min, each->index + 1);
    }
    return min;
}

int32_t schemas_max(const struct schemas *schemas, enum counted counted)
{
    const char *const *keywords = COUNT_KEYWORDS[counted];
    int32_t max = INT32_MAX;
    for (int i = 0; i < schemas->count; i++)
        max = MIN(max, count_of(schemas->at[i].schema, keywords[1], INT32_MAX));
    EACH_ASSERTION(each, schemas)
    if (assertion_breaks(each, keywords[0]))
        max = MIN(max, count_of(each->schema, keywords[0], 0) - 1);
    return max;
}
