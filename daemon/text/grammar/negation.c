#include "text/grammar/negation.h"

#include "text/grammar/keywords.h"

/* The limit on subschemas within subschemas, in a proof. */
enum { MAX_PROOF_DEPTH = 12 };

/* Up to draft 7, the keywords beside a `$ref` assert nothing. */
static bool is_only_reference(const struct document *document, const struct json_object *schema)
{
    return document->draft <= DRAFT_7 && json_get(schema, "$ref");
}

static struct json_object *keyword_of(const struct document *document, const struct json_object *schema,
                                      const char *keyword)
{
    struct json_object *value = json_get(schema, keyword);
    return value && keywords_in_draft(document, keyword) ? value : NULL;
}

/* The values of the schema's enum or const, if the draft has that keyword. */
static struct choices binding_choices(struct document *document, struct json_object *schema)
{
    struct choices choices = schema_choices(schema);
    if (!choices.given || choices.list || keywords_in_draft(document, "const"))
        return choices;
    schema_note_narrowed(document, schema, "const", "asserts nothing in the draft that $schema names; use enum");
    return (struct choices){ 0 };
}

/* The value that a proof is about. */
struct subject {
    struct schemas *schemas;
    unsigned kinds;
    const struct members *members; /* may be NULL */
    bool may_assert;               /* that the object lacks a property */
};

static bool surely_fails(struct subject subject, struct json_object *other, int depth);

static bool fails_choices(struct subject subject, struct json_object *other)
{
    struct document *document = subject.schemas->document;
    struct choices theirs = binding_choices(document, other);
    if (!theirs.given)
        return false;
    struct choices ours = schemas_choices(subject.schemas), choices = ours.given ? ours : theirs;
    for (size_t i = 0; i < choices.count; i++) {
        struct json_object *value = choices_at(choices, i);
        if (!budget_spend(document->budget, 1) ||
            (value_kind(value) & subject.kinds && (!ours.given || schema_lists(document, other, value))))
            return false;
    }
    return true;
}

/* Whether the property, if the object has it, is sure to fail what `other` asks of it. */
static bool property_fails(const struct schemas *object, const char *name, struct json_object *other, int depth)
{
    struct subschemas theirs;
    schema_find_property(object->document, other, (struct property_name){ name }, &theirs);
    if (theirs.count == 0)
        return false;
    struct schemas ours = { object->document };
    schemas_add_property(&ours, object, (struct property_name){ name });
    struct subject subject = { &ours, schemas_kinds(&ours) };
    for (int i = 0; i < theirs.count; i++)
        if (surely_fails(subject, theirs.at[i], depth + 1))
            return true;
    return false;
}

static bool lacks_property(struct subject subject, const char *name)
{
    const struct members *members = subject.members;
    if (subject.may_assert && members) {
        bool unwritten =
            !members->open && !members->patterned && table_find(&members->names, name, strlen(name) + 1) < 0;
        if (unwritten)
            schemas_assert(subject.schemas, (struct assertion){ ASSERT_LACKS, .name = name });
        return unwritten;
    }
    struct schemas value = { subject.schemas->document };
    schemas_add_property(&value, subject.schemas, (struct property_name){ name });
    return !schemas_kinds(&value);
}

static bool fails_as_object(struct subject subject, struct json_object *other, int depth)
{
    struct compile_budget *budget = subject.schemas->document->budget;
    struct json_object *required = json_get(other, "required");
    const struct members *members = subject.members;
    for (size_t i = 0; members && i < members->names.count && budget_spend(budget, 1); i++)
        if (members->names.entries[i].value && property_fails(subject.schemas, members_name(members, i), other, depth))
            return true;
    for (size_t i = 0; i < json_length(required) && budget_spend(budget, 2); i++)
        if (lacks_property(subject, json_str(json_item(required, i)).at))
            return true;
    return false;
}

static bool fails_each(struct subject subject, struct json_object *branches, int depth)
{
    for (size_t i = 0; i < json_length(branches); i++)
        if (!surely_fails(subject, json_item(branches, i), depth + 1))
            return false;
    return branches != NULL;
}

static bool surely_fails(struct subject subject, struct json_object *other, int depth)
{
    struct document *document = subject.schemas->document;
    if (!other || depth > MAX_PROOF_DEPTH)
        return false;
    keywords_check(document, other);
    if (!budget_spend(document->budget, 12))
        return false;
    if (surely_fails(subject, schema_resolve(document, other), depth + 1))
        return true;
    if (is_only_reference(document, other))
        return false;
    struct json_object *type = json_get(other, "type"), *all = json_get(other, "allOf");
    budget_spend(document->budget, 4 * json_length(type));
    if (keywords_forbid_all(other) || (type && !(kinds_named(type) & subject.kinds)) || fails_choices(subject, other) ||
        (subject.kinds == KIND_OBJECT && fails_as_object(subject, other, depth)))
        return true;
    for (size_t i = 0; i < json_length(all) && !document->budget->fault.code; i++)
        if (surely_fails(subject, json_item(all, i), depth + 1))
            return true;
    return fails_each(subject, json_get(other, "anyOf"), depth) || fails_each(subject, json_get(other, "oneOf"), depth);
}

bool negation_holds(struct schemas *schemas, const struct members *members, struct json_object *other)
{
    struct subject subject = { schemas, schemas_kinds(schemas), members };
    int count = schemas->assertion_count;
    if (surely_fails(subject, other, 0))
        return true;
    subject.may_assert = true;
    if (members && surely_fails(subject, other, 0))
        return true;
    schemas->assertion_count = count;
    return false;
}

/* The ways to fail one schema, as they are being offered. */
struct ways {
    struct schemas *schemas;
    struct document *document;
    struct json_object *other;
    way_fn *on_way;
    void *arg;
    bool found; /* one of them had a value */
};

static void offer(struct ways *ways)
{
    ways->found = ways->on_way(ways->arg);
}

static void offer_assertion(struct ways *ways, struct assertion assertion)
{
    schemas_assert(ways->schemas, assertion);
    offer(ways);
}

static void offer_failed(struct ways *ways, struct json_object *schema)
{
    if (schema)
        offer_assertion(ways, (struct assertion){ ASSERT_FAILS, .schema = schema });
}

static void offer_broken(struct ways *ways, const char *keyword)
{
    struct json_object *value = json_get(ways->other, keyword);
    if (json_is_number(value) || json_is_string(value))
        offer_assertion(ways, (struct assertion){ ASSERT_BREAKS, .schema = ways->other, .name = keyword });
}

static void note_inexpressible(struct ways *ways, const char *keyword)
{
    if (json_get(ways->other, keyword))
        schema_note_narrowed(ways->document, ways->other, keyword,
                             "must be failed, for not, if or oneOf, and no value that fails it can be enforced");
}

static void offer_property(struct ways *ways, const char *name)
{
    struct subschemas theirs;
    schema_find_property(ways->document, ways->other, (struct property_name){ name }, &theirs);
    for (int i = 0; i < theirs.count; i++)
        offer_assertion(ways, (struct assertion){ ASSERT_HAS, .schema = theirs.at[i], .name = name });
}

static void offer_dependencies(struct ways *ways, struct json_object *dependencies)
{
    if (!json_is_object(dependencies))
        return;
    json_object_object_foreach (dependencies, name, needed) {
        for (size_t i = 0; i < (json_is_array(needed) ? json_length(needed) : 1); i++) {
            schemas_assert(ways->schemas, (struct assertion){ ASSERT_HAS, .name = name });
            if (json_is_array(needed))
                offer_assertion(ways, (struct assertion){ ASSERT_LACKS, .name = json_str(json_item(needed, i)).at });
            else
                offer_failed(ways, needed);
        }
    }
}

static void offer_for_object(struct ways *ways, const struct members *members)
{
    struct json_object *required = json_get(ways->other, "required"), *properties = json_get(ways->other, "properties");
    struct compile_budget *budget = ways->document->budget;
    AUTO_FREE bool *tells_apart = xcalloc(members->names.count, sizeof *tells_apart);
    for (size_t i = 0; i < members->names.count && budget_spend(budget, 4); i++)
        if ((tells_apart[i] = property_fails(ways->schemas, members_name(members, i), ways->other, 0)))
            offer_assertion(ways, (struct assertion){ ASSERT_HAS, .name = members_name(members, i) });
    for (size_t i = 0; i < json_length(required) && budget_spend(budget, 1); i++)
        offer_assertion(ways, (struct assertion){ ASSERT_LACKS, .name = json_str(json_item(required, i)).at });
    for (size_t i = 0; i < members->names.count && budget_spend(budget, 4); i++)
        if (!tells_apart[i])
            offer_property(ways, members_name(members, i));
    for (size_t i = 0; i < COUNT(DEPENDENCY_KEYWORDS); i++)
        offer_dependencies(ways, keyword_of(ways->document, ways->other, DEPENDENCY_KEYWORDS[i]));
    offer_broken(ways, "minProperties");
    offer_broken(ways, "maxProperties");

    /* A property that only the other schema declares, with a value that it forbids, is the last resort. */
    if (json_is_object(properties) && (!ways->found || members->open)) {
        json_object_object_foreach (properties, name, schema)
            if (schema && budget_spend(budget, 2) && table_find(&members->names, name, strlen(name) + 1) < 0)
                offer_property(ways, name);
    }
    if (members->forbids_others && !members->patterned)
        return;
    note_inexpressible(ways, "patternProperties");
    note_inexpressible(ways, "additionalProperties");
    note_inexpressible(ways, "propertyNames");
}

static void offer_for_array(struct ways *ways)
{
    struct json_object *contained = keyword_of(ways->document, ways->other, "contains");
    int32_t places = MAX(schema_tuple_size(ways->other), schemas_tuple_size(ways->schemas));
    places = MAX(places, schema_tuple_size(ways->other) + WITNESS_PLACES - 1) + 1;
    if (json_get(ways->other, "prefixItems") && !keywords_in_draft(ways->document, "prefixItems"))
        places = 0;
    for (int32_t i = 0; i < places && budget_spend(ways->document->budget, 4); i++)
        if (schema_of_item(ways->other, i))
            offer_assertion(ways, (struct assertion){ ASSERT_ITEM_FAILS, i, schema_of_item(ways->other, i) });
    if (contained)
        offer_assertion(ways, (struct assertion){ ASSERT_ITEMS_FAIL, .schema = contained });
    offer_broken(ways, "minItems");
    offer_broken(ways, "maxItems");
    note_inexpressible(ways, "uniqueItems");
}

static void offer_for_string(struct ways *ways)
{
    const char *format = json_text(ways->other, "format", "");
    offer_broken(ways, "pattern");
    offer_broken(ways, "minLength");
    offer_broken(ways, "maxLength");
    if (format_outline(format))
        offer_broken(ways, "format");
    else if (format_pattern(format))
        note_inexpressible(ways, "format");
}

static void offer_for_number(struct ways *ways)
{
    static const char *const keywords[] = { "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum",
                                            "multipleOf" };
    struct json_object *type = json_get(ways->other, "type");
    if (type && !(kinds_named(type) & KIND_FRACTION)) {
        ways->schemas->excluded_kinds |= KIND_NUMBER;
        offer(ways);
    }
    for (size_t i = 0; i < COUNT(keywords); i++)
        offer_broken(ways, keywords[i]);
}

static void offer_failing_all(struct ways *ways, struct json_object *branches)
{
    for (size_t i = 0; i < json_length(branches); i++)
        schemas_add_failed(ways->schemas, json_item(branches, i));
    if (branches)
        offer(ways);
}

static void offer_for_subschemas(struct ways *ways)
{
    struct json_object *other = ways->other, *all = json_get(other, "allOf"), *one = json_get(other, "oneOf");
    struct json_object *condition = keyword_of(ways->document, other, "if");
    for (size_t i = 0; i < json_length(all); i++)
        offer_failed(ways, json_item(all, i));
    offer_failing_all(ways, json_get(other, "anyOf"));
    offer_failing_all(ways, one);
    for (size_t i = 0; i < json_length(one); i++) {
        for (size_t j = 0; j < i && budget_spend(ways->document->budget, 1); j++) {
            schemas_add(ways->schemas, json_item(one, j), -1);
            schemas_add(ways->schemas, json_item(one, i), -1);
            offer(ways);
        }
    }
    if (json_get(other, "not")) {
        schemas_add(ways->schemas, json_get(other, "not"), -1);
        offer(ways);
    }
    if (condition && json_get(other, "then")) {
        schemas_add(ways->schemas, condition, -1);
        offer_failed(ways, json_get(other, "then"));
    }
    if (condition && json_get(other, "else")) {
        schemas_add_failed(ways->schemas, condition);
        offer_failed(ways, json_get(other, "else"));
    }
}

void negation_each_way(struct schemas *schemas, const struct members *members, struct json_object *other,
                       way_fn *on_way, void *arg)
{
    struct ways ways = { schemas, schemas->document, other, on_way, arg };
    unsigned kinds = schemas_kinds(schemas);
    keywords_check(ways.document, other);
    for (int i = 0; i < schemas->count; i++)
        if (schemas->at[i].schema == other)
            return;
    if (ways.document->budget->fault.code)
        return;
    offer_failed(&ways, schema_resolve(ways.document, other));
    if (is_only_reference(ways.document, other))
        return;
    if (binding_choices(ways.document, other).given) {
        if (kinds & (KIND_ARRAY | KIND_OBJECT) && !schemas_choices(schemas).given)
            note_inexpressible(&ways, json_get(other, "enum") ? "enum" : "const");
        else
            offer_assertion(&ways, (struct assertion){ ASSERT_BREAKS, .schema = other, .name = "enum" });
    }
    if (kinds == KIND_OBJECT)
        offer_for_object(&ways, members);
    else if (kinds == KIND_ARRAY)
        offer_for_array(&ways);
    else if (kinds == KIND_STRING)
        offer_for_string(&ways);
    else if (kinds & NUMBERS)
        offer_for_number(&ways);
    offer_for_subschemas(&ways);
}
