#include "text/grammar/one_of.h"

/* Of alternatives within alternatives. */
enum { MAX_PROOF_DEPTH = 8 };

static bool rules_out(const struct parts *rival, const struct claim *claim, int depth);

static bool branch_rules_out(const struct document *document, struct json_object *branch, const struct claim *claim,
                             int depth)
{
    struct parts rival = { document };
    parts_add(&rival, branch, -1);
    return rules_out(&rival, claim, depth);
}

static bool all_rule_out(const struct document *document, struct json_object *branches, const struct claim *claim,
                         int depth)
{
    for (size_t i = 0; i < json_length(branches); i++)
        if (depth == MAX_PROOF_DEPTH || !branch_rules_out(document, json_item(branches, i), claim, depth + 1))
            return false;
    return branches != NULL;
}

static bool choices_rule_out(const struct document *document, struct json_object *schema, const struct claim *claim)
{
    if (claim->known)
        return !schema_lists(document, schema, claim->value);
    struct choices choices = schema_choices(schema);
    for (size_t i = 0; i < choices.count; i++)
        if (!effort_spend(document->effort, 1) || value_kind(choices_at(choices, i)) & claim->kinds)
            return false;
    return choices.given;
}

static bool property_tells_apart(const struct parts *rival, const struct claim *claim, const char *name, int depth)
{
    struct parts ours = { rival->document }, theirs = { rival->document };
    parts_add_property(&ours, claim->object, name);
    parts_add_property(&theirs, rival, name);
    struct choices choices = parts_choices(&ours);
    for (size_t i = 0; i < choices.count; i++) {
        struct json_object *value = choices_at(choices, i);
        if (!rules_out(&theirs, &(struct claim){ value_kind(value), true, value }, depth))
            return false;
    }
    return parts_kinds(&ours) && (choices.given || rules_out(&theirs, &(struct claim){ parts_kinds(&ours) }, depth));
}

static bool lacks_required(const struct parts *rival, const struct members *members)
{
    AUTO_MEMBERS struct members theirs = members_of(rival);
    for (size_t i = 0; i < members->names.count && effort_spend(rival->document->effort, 2); i++) {
        struct str name = table_key(&members->names, i);
        *table_value(&theirs.names, name.at, name.size) = false;
    }
    for (size_t i = 0; i < theirs.names.count; i++)
        if (theirs.names.entries[i].value)
            return !members->open;
    return false;
}

static bool members_rule_out(const struct parts *rival, const struct claim *claim, int depth)
{
    struct table *names = &claim->members->names;
    if (lacks_required(rival, claim->members))
        return true;
    for (int required = true; required >= false; required--) {
        for (size_t i = 0; i < names->count && !rival->document->effort->fault.code; i++) {
            if (names->entries[i].value == required &&
                property_tells_apart(rival, claim, members_name(claim->members, i), depth)) {
                names->entries[i].value = true;
                return true;
            }
        }
    }
    return false;
}

/* False if it is not sure. */
static bool rules_out(const struct parts *rival, const struct claim *claim, int depth)
{
    const struct document *document = rival->document;
    if (!effort_spend(document->effort, 8 + 8 * rival->count))
        return false;
    if (!(parts_kinds(rival) & claim->kinds))
        return true;
    for (int i = 0; i < rival->count; i++) {
        struct json_object *schema = rival->at[i].schema;
        if (choices_rule_out(document, schema, claim) ||
            all_rule_out(document, json_get(schema, "anyOf"), claim, depth) ||
            all_rule_out(document, json_get(schema, "oneOf"), claim, depth))
            return true;
    }
    return claim->members && members_rule_out(rival, claim, depth);
}

void rivals_exclude(const struct parts *parts, const struct claim *claim)
{
    const struct document *document = parts->document;
    for (int i = 0; i < parts->count; i++) {
        struct json_object *schema = parts->at[i].schema, *branches = json_get(schema, "oneOf");
        for (size_t j = 0; j < json_length(branches) && !document->effort->fault.code; j++)
            if (j != parts->at[i].chosen && !branch_rules_out(document, json_item(branches, j), claim, 0))
                schema_refuse(document, schema, ERR_UNSUPPORTED, "oneOf",
                              "has branches that may overlap; use anyOf, or give each a property with its own const");
    }
}
