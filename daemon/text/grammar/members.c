#include "text/grammar/members.h"

static int32_t *add_name(struct members *members, const struct schemas *object, const char *name)
{
    budget_spend(object->document->budget, 4 + strlen(name));
    if (members->names.count > MAX_MEMBERS)
        err_write_first(&object->document->budget->fault, ERR_UNSUPPORTED, "an object has over %d properties",
                        MAX_MEMBERS);
    return table_value(&members->names, name, strlen(name) + 1);
}

static void add_declared(struct members *members, const struct schemas *object, struct json_object *properties)
{
    if (!json_is_object(properties))
        return;
    json_object_object_foreach (properties, name, schema)
        if (schema && !object->document->budget->fault.code)
            add_name(members, object, name);
}

static void add_listed(struct members *members, const struct schemas *object, struct json_object *value)
{
    if (!json_is_object(value))
        return;
    for (struct lh_entry *entry = lh_table_head(json_object_get_object(value)); entry; entry = lh_entry_next(entry))
        if (!object->document->budget->fault.code && str_is_utf8(str_of(lh_entry_k(entry))))
            add_name(members, object, lh_entry_k(entry));
}

struct members members_of(const struct schemas *object)
{
    struct members members = { 0 };
    for (int i = 0; i < object->count; i++)
        add_declared(&members, object, json_get(object->at[i].schema, "properties"));

    /* Whoever lists properties or patterns wants those, though JSON Schema would allow any others. */
    struct schemas others = { object->document };
    schemas_add_property(&others, object, (struct property_name){ 0 });
    members.patterned = schemas_with(object, "patternProperties");
    members.forbids_others = !schemas_kinds(&others);
    members.open =
        !members.forbids_others && (others.count > 0 || !(members.patterned || schemas_with(object, "properties")));

    for (int i = 0; i < object->count; i++) {
        struct json_object *required = json_get(object->at[i].schema, "required");
        for (size_t j = 0; j < json_length(required) && !object->document->budget->fault.code; j++)
            *add_name(&members, object, json_str(json_item(required, j)).at) = PRESENCE_REQUIRED;
    }
    struct choices choices = schemas_choices(object);
    for (size_t i = 0; i < choices.count && budget_spend(object->document->budget, 1); i++)
        add_listed(&members, object, choices_at(choices, i));
    EACH_ASSERTION(each, object)
    {
        if (each->kind == ASSERT_HAS) {
            int32_t *presence = add_name(&members, object, each->name);
            *presence = MAX(*presence, PRESENCE_ASSERTED);
        }
        if (each->kind == ASSERT_LACKS && (members.open || members.patterned)) /* so that it is no undeclared name */
            add_name(&members, object, each->name);
    }
    for (size_t i = 0; i < members.names.count; i++)
        members.required += members.names.entries[i].value != PRESENCE_OPTIONAL;
    return members;
}

void members_done(struct members *members)
{
    table_done(&members->names);
}
