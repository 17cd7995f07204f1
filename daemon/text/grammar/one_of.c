#include "text/grammar/one_of.h"

/* The limit on alternatives within alternatives. */
enum { MAX_PROOF_DEPTH = 8 };

static bool rules_out(const struct schemas *other_branch, const struct candidate *candidate, int depth);

static bool branch_rules_out(const struct document *document, struct json_object *branch,
                             const struct candidate *candidate, int depth)
{
    struct schemas other_branch = { document };
    schemas_add(&other_branch, branch, -1);
    return rules_out(&other_branch, candidate, depth);
}

static bool all_rule_out(const struct document *document, struct json_object *branches,
                         const struct candidate *candidate, int depth)
{
    for (size_t i = 0; i < json_length(branches); i++)
        if (depth == MAX_PROOF_DEPTH || !branch_rules_out(document, json_item(branches, i), candidate, depth + 1))
            return false;
    return branches != NULL;
}

static bool choices_rule_out(const struct document *document, struct json_object *schema,
                             const struct candidate *candidate)
{
    if (candidate->known)
        return !schema_lists(document, schema, candidate->value);
    struct choices choices = schema_choices(schema);
    for (size_t i = 0; i < choices.count; i++)
        if (!budget_spend(document->budget, 1) || value_kind(choices_at(choices, i)) & candidate->kinds)
            return false;
    return choices.given;
}

static bool property_tells_apart(const struct schemas *other_branch, const struct candidate *candidate,
                                 const char *name, int depth)
{
    struct schemas ours = { other_branch->document }, theirs = { other_branch->document };
    schemas_add_property(&ours, candidate->object, name);
    schemas_add_property(&theirs, other_branch, name);
    struct choices choices = schemas_choices(&ours);
    for (size_t i = 0; i < choices.count; i++) {
        struct json_object *value = choices_at(choices, i);
        if (!rules_out(&theirs, &(struct candidate){ value_kind(value), true, value }, depth))
            return false;
    }
    return schemas_kinds(&ours) &&
           (choices.given || rules_out(&theirs, &(struct candidate){ schemas_kinds(&ours) }, depth));
}

static bool lacks_required(const struct schemas *other_branch, const struct members *members)
{
    AUTO_MEMBERS struct members theirs = members_of(other_branch);
    for (size_t i = 0; i < members->names.count && budget_spend(other_branch->document->budget, 2); i++) {
        struct str name = table_key(&members->names, i);
        *table_value(&theirs.names, name.at, name.size) = false;
    }
    for (size_t i = 0; i < theirs.names.count; i++)
        if (theirs.names.entries[i].value)
            return !members->open;
    return false;
}

static bool members_rule_out(const struct schemas *other_branch, const struct candidate *candidate, int depth)
{
    struct table *names = &candidate->members->names;
    if (lacks_required(other_branch, candidate->members))
        return true;
    for (int required = true; required >= false; required--) {
        for (size_t i = 0; i < names->count && !other_branch->document->budget->fault.code; i++) {
            if (names->entries[i].value == required &&
                property_tells_apart(other_branch, candidate, members_name(candidate->members, i), depth)) {
                names->entries[i].value = true;
                return true;
            }
        }
    }
    return false;
}

/* Whether the candidate surely fails the other branch. */
static bool rules_out(const struct schemas *other_branch, const struct candidate *candidate, int depth)
{
    const struct document *document = other_branch->document;
    if (!budget_spend(document->budget, 8 + 8 * other_branch->count))
        return false;
    if (!(schemas_kinds(other_branch) & candidate->kinds))
        return true;
    for (int i = 0; i < other_branch->count; i++) {
        struct json_object *schema = other_branch->at[i].schema;
        if (choices_rule_out(document, schema, candidate) ||
            all_rule_out(document, json_get(schema, "anyOf"), candidate, depth) ||
            all_rule_out(document, json_get(schema, "oneOf"), candidate, depth))
            return true;
    }
    return candidate->members && members_rule_out(other_branch, candidate, depth);
}

void one_of_check(const struct schemas *schemas, const struct candidate *candidate)
{
    const struct document *document = schemas->document;
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *schema = schemas->at[i].schema, *branches = json_get(schema, "oneOf");
        for (size_t j = 0; j < json_length(branches) && !document->budget->fault.code; j++)
            if (j != schemas->at[i].chosen && !branch_rules_out(document, json_item(branches, j), candidate, 0))
                schema_refuse(document, schema, ERR_UNSUPPORTED, "oneOf",
                              "has branches that may overlap; use anyOf, or give each a property with its own const");
    }
}
