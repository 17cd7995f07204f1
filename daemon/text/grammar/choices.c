/* choices.c: the values of `enum` and `const`, and which of them a value's other keywords allow. */
#include "text/grammar/alternatives.h"
#include "text/grammar/members.h"

/* The limit on the nesting of a list or a map that is held against other keywords. */
enum { MAX_CONSTANT_DEPTH = 32 };

struct choices schema_choices(const struct json_object *schema)
{
    struct json_object *only, *list = json_get(schema, "enum");
    if (json_object_object_get_ex(schema, "const", &only))
        return (struct choices){ true, 1, .only = only };
    return (struct choices){ list != NULL, json_length(list), list };
}

struct choices schemas_choices(const struct schemas *schemas)
{
    struct choices choices =
        schemas->constant ? (struct choices){ true, 1, .only = *schemas->constant } : (struct choices){ 0 };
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
bool values_are_same(struct compile_budget *budget, struct json_object *a, struct json_object *b)
{
    if (!budget_spend(budget, 2 + json_str(a).size / 64) || kind_of_value(a) != kind_of_value(b))
        return false;
    if (json_is_number(a))
        return budget_spend(budget, value_digit_steps(a) + value_digit_steps(b)) &&
               number_compare(value_number(a), value_number(b)) == 0;
    if (kind_of_value(a) == KIND_ARRAY) {
        size_t same = 0;
        while (same < json_length(a) && values_are_same(budget, json_item(a, same), json_item(b, same)))
            same++;
        return same == json_length(a) && same == json_length(b);
    }
    if (kind_of_value(a) != KIND_OBJECT)
        return json_object_equal(a, b);
    json_object_object_foreach (a, name, member) {
        struct json_object *other;
        if (!json_object_object_get_ex(b, name, &other) || !values_are_same(budget, member, other))
            return false;
    }
    return json_object_object_length(a) == json_object_object_length(b);
}

bool schema_lists(struct document *document, const struct json_object *schema, struct json_object *value)
{
    struct json_object *only, *list = json_get(schema, "enum");
    if (json_object_object_get_ex(schema, "const", &only) && !values_are_same(document->budget, only, value))
        return false;
    for (size_t i = 0; i < json_length(list) && !document->budget->fault.code; i++)
        if (values_are_same(document->budget, json_item(list, i), value))
            return true;
    return !list;
}

bool schemas_list(const struct schemas *schemas, struct json_object *value, const struct json_object *source)
{
    struct document *document = schemas->document;
    for (int i = 0; i < schemas->count && budget_spend(document->budget, 4); i++) {
        struct json_object *schema = schemas->at[i].schema;
        if (!(source && schema_choices(schema).list == source) && !schema_lists(document, schema, value))
            return false;
    }
    EACH_ASSERTION(each, schemas)
    if (!budget_spend(document->budget, 1) ||
        (assertion_breaks(each, "enum") && schema_lists(document, each->schema, value)))
        return false;
    return true;
}

static void note_allowed(void *arg, const struct schemas *schemas, unsigned kinds)
{
    (void)kinds;
    AUTO_GRAPH struct graph strings = schemas_strings(schemas);
    struct values values = schemas_values(schemas, &strings);
    *(bool *)arg |= values.count > 0;
    free(values.at);
}

static bool meets(struct schemas *schemas, struct json_object *value)
{
    struct document *document = schemas->document;
    if (schemas->count == 0 && schemas->assertion_count == 0)
        return schemas_kinds(schemas) & value_kind(value);
    if (++document->constant_depth > MAX_CONSTANT_DEPTH)
        budget_give_up(document->budget);
    bool allowed = false;
    schemas->constant = &value;
    alternatives_each(schemas, note_allowed, &allowed);
    schemas->constant = NULL;
    document->constant_depth--;
    return allowed;
}

static bool count_fits(const struct schemas *schemas, enum counted counted, int64_t count)
{
    return schemas_min(schemas, counted) <= count && count <= schemas_max(schemas, counted);
}

static bool list_fits(const struct schemas *array, struct json_object *list)
{
    bool unique = schemas_with_unique_items(array);
    for (size_t i = 0; i < json_length(list); i++) {
        struct schemas item = { array->document };
        schemas_add_item(&item, array, (int32_t)i);
        if (array->document->budget->fault.code || !meets(&item, json_item(list, i)))
            return false;
        for (size_t j = 0; unique && j < i; j++)
            if (values_are_same(array->document->budget, json_item(list, i), json_item(list, j)))
                return false;
    }
    return count_fits(array, COUNTED_ITEMS, (int64_t)json_length(list));
}

static bool member_fits(const struct schemas *object, const char *name, struct json_object *member)
{
    struct schemas value = { object->document }, naming = { object->document };
    AUTO(json_object) *string = json_object_new_string(name);
    if (!budget_spend(object->document->budget, 8 + strlen(name)) || !str_is_utf8(str_of(name)))
        return false;
    schemas_add_property(&value, object, (struct property_name){ name });
    schemas_add_naming(&naming, object);
    return meets(&naming, string) && meets(&value, member);
}

static bool map_fits(const struct schemas *object, struct json_object *map, const struct members *members)
{
    int32_t required = 0;
    json_object_object_foreach (map, name, member) {
        int32_t number = table_find(&members->names, name, strlen(name) + 1);
        required += number >= 0 && members->names.entries[number].value;
        if (!member_fits(object, name, member))
            return false;
    }
    return required == members->required && count_fits(object, COUNTED_PROPERTIES, json_object_object_length(map));
}

struct values schemas_values(const struct schemas *schemas, const struct graph *strings)
{
    struct compile_budget *budget = schemas->document->budget;
    struct choices choices = schemas_choices(schemas);
    struct interval interval = schemas_interval(schemas);
    struct values values = { xcalloc(choices.count, sizeof(struct json_object *)) };
    unsigned kinds = schemas_kinds(schemas);
    int32_t max = schemas_max(schemas, COUNTED_LENGTH);
    AUTO_MEMBERS struct members members = kinds & KIND_OBJECT ? members_of(schemas) : (struct members){ 0 };
    size_t steps = 4 + strlen(interval.low.number.digits ?: "") + strlen(interval.high.number.digits ?: "");
    for (size_t i = 0; i < choices.count && budget_spend(budget, steps); i++) {
        struct json_object *value = choices_at(choices, i);
        if (value_kind(value) & kinds && schemas_list(schemas, value, choices.list) &&
            (!json_is_number(value) || interval_has(&interval, value_number(value))) &&
            (!json_is_string(value) || language_has_within(strings, json_str(value), max)) &&
            (!json_is_array(value) || list_fits(schemas, value)) &&
            (!json_is_object(value) || map_fits(schemas, value, &members)))
            values.at[values.count++] = value;
    }
    return values;
}
