/* satisfiable.c: finds the contradictions that make an alternative useless, before any edges are spent on it. */
#include "text/grammar/alternatives.h"
#include "text/grammar/members.h"

/* How many levels of properties and items are looked into. */
enum { MAX_PROBE_DEPTH = 4 };

enum probe { PROBE_NEW, PROBE_MAYBE, PROBE_NONE };

static bool may_have_value(struct schemas *schemas)
{
    struct document *document = schemas->document;
    if (!schemas_kinds(schemas))
        return false;
    if ((schemas->count < 2 && schemas->assertion_count == 0) || document->probe_depth == MAX_PROBE_DEPTH)
        return true;
    AUTO_BUF struct buf key = { 0 };
    schemas_write_key(schemas, &key);
    int32_t number = table_add(&document->probes, key.at, key.size);
    if (document->probes.entries[number].value == PROBE_NEW) {
        document->probes.entries[number].value = PROBE_MAYBE; /* for a schema that refers to itself */
        document->probe_depth++;
        bool exists = alternatives_exist(schemas);
        document->probe_depth--;
        document->probes.entries[number].value = exists ? PROBE_MAYBE : PROBE_NONE;
    }
    return document->probes.entries[number].value == PROBE_MAYBE;
}

static bool may_be_object(const struct schemas *schemas)
{
    AUTO_MEMBERS struct members members = members_of(schemas);
    if (MAX(members.required, schemas_min(schemas, COUNTED_PROPERTIES)) > schemas_max(schemas, COUNTED_PROPERTIES))
        return false;
    for (size_t i = 0; i < members.names.count; i++) {
        if (!members.names.entries[i].value)
            continue;
        struct schemas value = { schemas->document };
        schemas_add_property(&value, schemas, (struct property_name){ members_name(&members, i) });
        if (!may_have_value(&value))
            return false;
    }
    return true;
}

static bool may_be_array(const struct schemas *schemas)
{
    int32_t min = schemas_min(schemas, COUNTED_ITEMS), looked_at = MIN(min, schemas_tuple_size(schemas) + 1);
    for (int32_t i = 0; i < looked_at && !schemas->document->budget->fault.code; i++) {
        struct schemas item = { schemas->document };
        schemas_add_item(&item, schemas, i);
        if (!may_have_value(&item))
            return false;
    }
    return min <= schemas_max(schemas, COUNTED_ITEMS);
}

static bool may_be_boolean(const struct schemas *schemas)
{
    AUTO(json_object) *yes = json_object_new_boolean(true), *no = json_object_new_boolean(false);
    return schemas_list(schemas, yes, NULL) || schemas_list(schemas, no, NULL);
}

static bool may_be_number(const struct schemas *schemas)
{
    AUTO_GRAPH struct graph numerals = schemas_numbers(schemas);
    return !language_is_empty(&numerals);
}

static bool may_be_string(const struct schemas *schemas)
{
    AUTO_GRAPH struct graph strings = schemas_strings(schemas);
    return !language_is_empty(&strings) && strings.costs[START] <= schemas_max(schemas, COUNTED_LENGTH);
}

bool schemas_look_satisfiable(const struct schemas *schemas)
{
    unsigned kinds = schemas_kinds(schemas);
    if (kinds && schemas_choices(schemas).given) {
        AUTO_GRAPH struct graph strings = schemas_strings(schemas);
        struct values values = schemas_values(schemas, &strings);
        free(values.at);
        return values.count > 0;
    }
    return (kinds & KIND_NULL && schemas_list(schemas, NULL, NULL)) ||
           (kinds & KIND_BOOLEAN && may_be_boolean(schemas)) || (kinds & KIND_ARRAY && may_be_array(schemas)) ||
           (kinds & KIND_OBJECT && may_be_object(schemas)) || (kinds & KIND_STRING && may_be_string(schemas)) ||
           (kinds & NUMBERS && may_be_number(schemas));
}
