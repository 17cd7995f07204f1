/* A depth-first search, which adds to the schemas on its way down. Every branch of an anyOf or a oneOf is taken. The
 * other choices multiply too fast for that, so they are made by limited discrepancy search: to take a way other than
 * the first that has a value is a discrepancy, and pass N visits the alternatives that have N of those. Passes 0 and 1
 * are always completed. The others end when none is left, or when the value has had its share of the budget. */
#include "text/grammar/alternatives.h"

#include "text/grammar/keywords.h"
#include "text/grammar/negation.h"

enum {
    MAX_SEARCH_DEPTH = 512,
    MAX_PROBE_CHOICES = 200,
    /* The passes after pass 1 stop at so many alternatives, or steps on one value, or steps on the whole grammar. */
    MAX_ALTERNATIVES = 128,
    VALUE_STEPS = 250 * 1000,
    GRAMMAR_STEPS = 1500 * 1000,
};

struct search {
    struct schemas *schemas;
    struct document *document;
    alternative_fn *visit; /* NULL if the search ends at its first alternative */
    void *arg;
    bool hinted; /* a value with no `type` has the types that its keywords are about */
    int pass;
    bool cut;            /* this pass has left out an alternative with more discrepancies */
    size_t found, tried; /* alternatives, and ways */
    size_t spent_before;
};

/* A place among the schemas' keywords of one sort. */
struct place {
    int schema;
    size_t item;
};

/* The choices that have been made, on one path of the search. */
struct path {
    int branches;       /* schema i has its anyOf at 2i, and its oneOf at 2i + 1 */
    int assertion;      /* the next that may be an ASSERT_FAILS */
    struct place rule;  /* the next `if`, `contains` or dependency */
    struct place rival; /* the next branch of a oneOf, which must be failed unless it was chosen */
    size_t member;      /* the next property that may be required for minProperties' sake */
    int discrepancies;
    bool pruning; /* schemas_look_satisfiable() is asked after each choice */
};

/* A point at which the search divides. */
struct choice {
    struct search *search;
    struct path path;
    int count, assertion_count; /* these three restore the schemas */
    unsigned excluded_kinds;
    bool found;
};

static bool descend(struct search *search, struct path path);

static bool is_over(const struct search *search)
{
    const struct compile_budget *budget = search->document->budget;
    if (!search->visit)
        return budget->fault.code || search->found > 0 || search->tried > MAX_PROBE_CHOICES;
    bool had_share = search->found >= MAX_ALTERNATIVES || budget->spent - search->spent_before > VALUE_STEPS ||
                     budget->spent > GRAMMAR_STEPS;
    return budget->fault.code || (search->pass > 1 && had_share);
}

static struct choice choice_at(struct search *search, struct path path)
{
    const struct schemas *schemas = search->schemas;
    return (struct choice){ search, path, schemas->count, schemas->assertion_count, schemas->excluded_kinds };
}

static void restore(const struct choice *choice)
{
    struct schemas *schemas = choice->search->schemas;
    schemas->count = choice->count;
    schemas->assertion_count = choice->assertion_count;
    schemas->excluded_kinds = choice->excluded_kinds;
}

/* Goes on with what has been added to the schemas since the choice began, and then takes that away. */
static void take(struct choice *choice, struct path path)
{
    struct search *search = choice->search;
    search->tried++;
    if (++search->document->search_depth > MAX_SEARCH_DEPTH)
        budget_give_up(search->document->budget);
    if (path.discrepancies > search->pass)
        search->cut = true;
    else if (!is_over(search) && (!path.pruning || schemas_look_satisfiable(search->schemas)))
        choice->found |= descend(search, path);
    search->document->search_depth--;
    restore(choice);
}

static bool take_way(void *arg)
{
    struct choice *choice = arg;
    struct path path = choice->path;
    path.discrepancies += choice->found;
    path.pruning = true;
    take(choice, path);
    return choice->found;
}

static bool choose_branch(struct search *search, struct path path, struct json_object *branches)
{
    int owner = path.branches++ / 2;
    struct choice choice = choice_at(search, path);
    for (size_t i = 0; i < json_length(branches) && !is_over(search); i++) {
        if (path.branches % 2 == 0)
            search->schemas->at[owner].chosen = i;
        schemas_add(search->schemas, json_item(branches, i), owner);
        take(&choice, choice.path);
    }
    return choice.found;
}

static unsigned kinds_to_write(const struct search *search)
{
    unsigned kinds = schemas_kinds(search->schemas), listed = 0;
    struct choices choices = schemas_choices(search->schemas);
    for (size_t i = 0; i < choices.count && budget_spend(search->document->budget, 1); i++)
        listed |= value_kind(choices_at(choices, i));
    if (choices.given)
        return kinds & listed;
    return search->hinted ? (kinds & schemas_hint(search->schemas)) ?: kinds : kinds;
}

static const unsigned TYPES[] = { KIND_NULL, KIND_BOOLEAN, KIND_STRING, NUMBERS, KIND_ARRAY, KIND_OBJECT };

static bool is_one_type(unsigned kinds)
{
    return !(kinds & (kinds - 1)) || kinds == NUMBERS;
}

static bool choose_type(struct search *search, struct path path)
{
    struct choice choice = choice_at(search, path);
    unsigned kinds = kinds_to_write(search);
    for (size_t i = 0; i < COUNT(TYPES); i++) {
        if (kinds & TYPES[i]) {
            search->schemas->excluded_kinds |= ALL_KINDS & ~TYPES[i];
            take(&choice, choice.path);
        }
    }
    return choice.found;
}

static bool choose_failure(struct search *search, struct path path, const struct members *members,
                           struct json_object *other)
{
    struct choice choice = choice_at(search, path);
    negation_each_way(search->schemas, members, other, take_way, &choice);
    return choice.found;
}

/* Failing the condition comes first. Of many conditions on one property, each is then one discrepancy away. */
static bool choose_condition(struct search *search, struct path path, int owner)
{
    struct choice choice = choice_at(search, path);
    struct json_object *schema = search->schemas->at[owner].schema;
    schemas_add_failed(search->schemas, json_get(schema, "if"));
    schemas_add(search->schemas, json_get(schema, "else"), owner);
    take_way(&choice);
    schemas_add(search->schemas, json_get(schema, "if"), owner);
    schemas_add(search->schemas, json_get(schema, "then"), owner);
    return take_way(&choice);
}

static bool choose_contained(struct search *search, struct path path, struct json_object *contained)
{
    struct choice choice = choice_at(search, path);
    int32_t places = MAX(schemas_tuple_size(search->schemas) + 1, WITNESS_PLACES);
    for (int32_t i = 0; i < places && !is_over(search); i++) {
        schemas_assert(search->schemas, (struct assertion){ ASSERT_ITEM_MEETS, i, contained });
        take_way(&choice);
    }
    return choice.found;
}

static bool choose_dependency(struct search *search, struct path path, int owner, const struct lh_entry *dependency)
{
    struct choice choice = choice_at(search, path);
    struct json_object *needed = lh_entry_v(dependency);
    schemas_assert(search->schemas, (struct assertion){ ASSERT_LACKS, .name = lh_entry_k(dependency) });
    take_way(&choice);
    schemas_assert(search->schemas, (struct assertion){ ASSERT_HAS, .name = lh_entry_k(dependency) });
    for (size_t i = 0; i < json_length(needed); i++)
        schemas_assert(search->schemas, (struct assertion){ ASSERT_HAS, .name = json_str(json_item(needed, i)).at });
    if (!json_is_array(needed))
        schemas_add(search->schemas, needed, owner);
    return take_way(&choice);
}

/* Undeclared names may repeat, so only declared ones can make up a minimum of two or more. */
static bool choose_member(struct search *search, struct path path, const struct members *members)
{
    struct choice choice = choice_at(search, path);
    size_t missing = schemas_min(search->schemas, COUNTED_PROPERTIES) - members->required;
    for (size_t i = path.member; i + missing <= members->names.count && !is_over(search); i++) {
        if (members->names.entries[i].value)
            continue;
        choice.path.member = i + 1;
        schemas_assert(search->schemas, (struct assertion){ ASSERT_HAS, .name = members_name(members, i) });
        take_way(&choice);
    }
    if (members->open || members->patterned || !choice.found)
        schema_note_narrowed(search->document, schemas_with(search->schemas, "minProperties") ?: search->document->root,
                             "minProperties", "can be enforced only up to 1, or the number of declared properties");
    return choice.found;
}

/* The rules of a schema are numbered: its `if`, its `contains`, and then its dependencies. */
enum { RULE_IF, RULE_CONTAINS, RULE_DEPENDENCIES };

static const struct lh_entry *dependency_at(const struct json_object *schema, size_t index)
{
    for (size_t i = 0; i < COUNT(DEPENDENCY_KEYWORDS); i++) {
        struct json_object *map = json_get(schema, DEPENDENCY_KEYWORDS[i]);
        const struct lh_entry *entry = json_is_object(map) ? lh_table_head(json_object_get_object(map)) : NULL;
        for (; entry; entry = lh_entry_next(entry))
            if (index-- == 0)
                return entry;
    }
    return NULL;
}

/* Moves to the next rule that applies to these kinds, and returns whether there is one. */
static bool find_rule(const struct search *search, unsigned kinds, struct place *place)
{
    for (; place->schema < search->schemas->count; *place = (struct place){ place->schema + 1 }) {
        struct json_object *schema = search->schemas->at[place->schema].schema;
        if (place->item == RULE_IF && json_get(schema, "if") && keywords_in_draft(search->document, "if") &&
            (json_get(schema, "then") || json_get(schema, "else")))
            return true;
        place->item = MAX(place->item, RULE_CONTAINS);
        if (place->item == RULE_CONTAINS && kinds & KIND_ARRAY && json_get(schema, "contains"))
            return true;
        place->item = MAX(place->item, RULE_DEPENDENCIES);
        if (kinds & KIND_OBJECT && dependency_at(schema, place->item - RULE_DEPENDENCIES))
            return true;
    }
    return false;
}

static bool choose_rule(struct search *search, struct path path)
{
    struct place place = path.rule;
    struct json_object *schema = search->schemas->at[place.schema].schema;
    path.rule.item++;
    if (place.item == RULE_IF)
        return choose_condition(search, path, place.schema);
    if (place.item == RULE_CONTAINS)
        return choose_contained(search, path, json_get(schema, "contains"));
    return choose_dependency(search, path, place.schema, dependency_at(schema, place.item - RULE_DEPENDENCIES));
}

/* Each of these returns the next schema that the value must fail, or NULL, and moves past it. */
static struct json_object *next_failed(const struct schemas *schemas, int *index)
{
    while (*index < schemas->assertion_count)
        if (schemas->assertions[(*index)++].kind == ASSERT_FAILS)
            return schemas->assertions[*index - 1].schema;
    return NULL;
}

static struct json_object *next_rival(const struct schemas *schemas, struct place *place)
{
    for (; place->schema < schemas->count; *place = (struct place){ place->schema + 1 }) {
        const struct schema_entry *entry = &schemas->at[place->schema];
        place->item += place->item == entry->chosen;
        struct json_object *rival = json_item(json_get(entry->schema, "oneOf"), place->item++);
        if (rival)
            return rival;
    }
    return NULL;
}

/* The properties of an enum's maps are simply counted. */
static int32_t needed_members(const struct schemas *schemas)
{
    return schemas_choices(schemas).given ? 0 : schemas_min(schemas, COUNTED_PROPERTIES);
}

static bool has_open_choice(const struct search *search, struct path path, unsigned kinds)
{
    return next_failed(search->schemas, &path.assertion) || find_rule(search, kinds, &path.rule) ||
           next_rival(search->schemas, &path.rival) || (kinds & KIND_OBJECT && needed_members(search->schemas) > 1);
}

static bool arrive(struct search *search, struct path path)
{
    if (path.discrepancies < search->pass) /* an earlier pass has been here */
        return true;
    search->found++;
    if (search->visit)
        search->visit(search->arg, search->schemas, kinds_to_write(search));
    return true;
}

/* Makes the next choice for a value of one type. `members` are those of an object, and otherwise NULL. */
static bool descend_in_type(struct search *search, struct path path, unsigned kinds, const struct members *members)
{
    struct schemas *schemas = search->schemas;
    for (struct json_object *other; (other = next_failed(schemas, &path.assertion));)
        if (!negation_holds(schemas, members, other))
            return choose_failure(search, path, members, other);
    if (find_rule(search, kinds, &path.rule))
        return choose_rule(search, path);
    for (struct json_object *other; (other = next_rival(schemas, &path.rival));) {
        if (negation_holds(schemas, members, other))
            continue;
        struct json_object *owner = schemas->at[path.rival.schema].schema;
        bool found = choose_failure(search, path, members, other);
        if (!found)
            schema_note_narrowed(search->document, owner, "oneOf",
                                 "has branches that overlap, and no value was found that meets just one; use anyOf");
        return found;
    }
    if (members && needed_members(schemas) > MAX(members->required, 1))
        return choose_member(search, path, members);
    return arrive(search, path);
}

/* Returns whether the path leads to an alternative, in this pass or an earlier one. */
static bool descend(struct search *search, struct path path)
{
    struct schemas *schemas = search->schemas;
    if (!budget_spend(search->document->budget, 20 + 20 * schemas->count))
        return false;
    for (; path.branches < 2 * schemas->count; path.branches++) {
        struct json_object *branches =
            json_get(schemas->at[path.branches / 2].schema, path.branches % 2 ? "oneOf" : "anyOf");
        if (branches)
            return choose_branch(search, path, branches);
    }
    unsigned kinds = schemas_kinds(schemas);
    if (!kinds)
        return false;
    if (!has_open_choice(search, path, kinds))
        return arrive(search, path);
    if (!is_one_type(kinds))
        return choose_type(search, path);
    AUTO_MEMBERS struct members members = kinds == KIND_OBJECT ? members_of(schemas) : (struct members){ 0 };
    return descend_in_type(search, path, kinds, kinds == KIND_OBJECT ? &members : NULL);
}

static void run_pass(struct search *search)
{
    struct choice root = choice_at(search, (struct path){ .pruning = !search->visit });
    search->cut = false;
    take(&root, root.path);
}

void alternatives_each(struct schemas *schemas, alternative_fn *visit, void *arg)
{
    struct search search = { schemas, schemas->document, visit,
                             arg,     .hinted = true,    .spent_before = schemas->document->budget->spent };
    run_pass(&search);
    if (search.found == 0) {
        search.hinted = false;
        run_pass(&search);
    }
    while (search.cut) {
        search.pass++;
        run_pass(&search);
        if (is_over(&search))
            err_write_first(&search.document->budget->narrowed, ERR_UNSUPPORTED,
                            "its not, if, oneOf and dependencies can be met in too many ways to search; use fewer");
    }
}

bool alternatives_exist(struct schemas *schemas)
{
    struct search search = { schemas, schemas->document };
    run_pass(&search);
    return is_over(&search);
}
