/* scalar_keywords.c: the numbers and the strings that a value's schemas allow. */
#include "text/grammar/schema.h"

#include <math.h>

/* `sign` is 1 for a lower bound and -1 for an upper. */
static void tighten(struct bound *bound, int sign, struct bound other)
{
    int order = sign * number_compare(other.number, bound->number);
    if (order > 0 || (order == 0 && other.exclusive))
        *bound = other;
}

/* Keeps the numbers that meet the schema's bounds; or if a keyword is `broken`, those that fail that one. */
static void apply_bounds(struct interval *interval, const struct json_object *schema, const char *broken)
{
    static const char *const keywords[] = { "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum" };
    for (int i = 0; i < 4; i++) {
        struct json_object *limit = json_get(schema, keywords[i]);
        if (!json_is_number(limit) || (broken && strcmp(broken, keywords[i]) != 0))
            continue;
        /* In draft 4 the second keyword of each pair is a flag on the first. */
        bool exclusive = i % 2 || json_flag(schema, keywords[i + 1], false), lower = (i < 2) != (broken != NULL);
        tighten(lower ? &interval->low : &interval->high, lower ? 1 : -1,
                (struct bound){ value_number(limit), exclusive != (broken != NULL) });
    }
}

static void add_step(struct document *document, struct interval *interval, struct json_object *schema, bool broken)
{
    struct json_object *given = json_get(schema, "multipleOf");
    struct step step = { .broken = broken };
    if (!given)
        return;
    if (!step_read(value_number(given), &step))
        schema_refuse(document, schema, ERR_UNSUPPORTED, "multipleOf",
                      "can be enforced only with up to 8 decimals, and with digits that make a number up to 1000");
    else if (!interval_add_step(interval, step))
        budget_give_up(document->budget);
}

struct interval schemas_interval(const struct schemas *schemas)
{
    unsigned kinds = schemas_kinds(schemas);
    struct interval interval = { { { -INFINITY } }, { { INFINITY } }, !(kinds & KIND_FRACTION) };
    if ((kinds & NUMBERS) == KIND_FRACTION)
        interval.steps[interval.step_count++] = (struct step){ 1, 0, true };
    for (int i = 0; i < schemas->count && budget_spend(schemas->document->budget, 8); i++) {
        apply_bounds(&interval, schemas->at[i].schema, NULL);
        add_step(schemas->document, &interval, schemas->at[i].schema, false);
    }
    EACH_ASSERTION(each, schemas)
    {
        if (each->kind == ASSERT_BREAKS && budget_spend(schemas->document->budget, 8))
            apply_bounds(&interval, each->schema, each->name);
        if (assertion_breaks(each, "multipleOf"))
            add_step(schemas->document, &interval, each->schema, true);
        interval.has_holes |= assertion_breaks(each, "enum");
    }
    return interval;
}

struct graph schemas_numbers(const struct schemas *schemas)
{
    struct compile_budget *budget = schemas->document->budget;
    struct interval interval = schemas_interval(schemas);
    struct graph numerals = number_range_language(budget, &interval);
    EACH_ASSERTION(each, schemas)
    {
        struct choices choices = assertion_breaks(each, "enum") ? schema_choices(each->schema) : (struct choices){ 0 };
        for (size_t i = 0; i < choices.count && budget_spend(budget, 1); i++)
            if (json_is_number(choices_at(choices, i)))
                number_range_remove(&numerals, value_number(choices_at(choices, i)));
    }
    return numerals;
}

/* The first pattern is taken as it is, since each one after it must be made deterministic, which can be costly. */
static void keep_matches(struct graph *strings, struct document *document, struct json_object *schema,
                         const char *keyword, struct str pattern)
{
    if (pattern.size == 0 || document->budget->fault.code)
        return;
    const struct graph *matches = schema_pattern(document, schema, keyword, pattern);
    if (strings->budget)
        language_keep(strings, matches);
    else
        *strings = language_copy(matches);
}

static void remove_matches(struct graph *strings, struct document *document, const struct assertion *assertion)
{
    struct json_object *schema = assertion->schema;
    if (assertion_breaks(assertion, "pattern")) {
        language_remove(strings, schema_pattern(document, schema, "pattern", json_str(json_get(schema, "pattern"))));
    } else if (assertion_breaks(assertion, "format")) {
        struct str outline = str_of(format_outline(json_text(schema, "format", "")));
        language_remove(strings, schema_pattern(document, schema, "format", outline));
    } else if (assertion_breaks(assertion, "enum")) {
        struct choices choices = schema_choices(schema);
        AUTO_GRAPH struct graph listed = graph_new(document->budget);
        for (size_t i = 0; i < choices.count && budget_spend(document->budget, 1); i++)
            if (json_is_string(choices_at(choices, i)) && str_is_utf8(json_str(choices_at(choices, i))))
                language_add_text(&listed, json_str(choices_at(choices, i)));
        graph_seal(&listed, BY_LENGTH);
        language_remove(strings, &listed);
    }
}

struct graph schemas_strings(const struct schemas *schemas)
{
    struct document *document = schemas->document;
    struct graph strings = { 0 };
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *schema = schemas->at[i].schema;
        keep_matches(&strings, document, schema, "pattern", json_str(json_get(schema, "pattern")));
        keep_matches(&strings, document, schema, "format",
                     str_of(format_pattern(json_text(schema, "format", "")) ?: ""));
    }
    int32_t min = schemas_min(schemas, COUNTED_LENGTH);
    if (!strings.budget) {
        strings = language_of_length(document->budget, min);
    } else if (min > strings.costs[START]) {
        AUTO_GRAPH struct graph long_enough = language_of_length(document->budget, min);
        language_keep(&strings, &long_enough);
    }
    bool listed = schemas_choices(schemas).given; /* then schemas_list() is the quicker way to leave out an enum */
    EACH_ASSERTION(each, schemas)
    if (budget_spend(document->budget, 1) && !(listed && assertion_breaks(each, "enum")))
        remove_matches(&strings, document, each);
    return strings;
}
