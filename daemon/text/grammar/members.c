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

struct members members_of(const struct schemas *object)
{
    struct members members = { 0 };
    for (int i = 0; i < object->count; i++)
        add_declared(&members, object, json_get(object->at[i].schema, "properties"));

    /* Whoever lists properties wants those, though JSON Schema would allow any others. */
    struct schemas others = { object->document };
    schemas_add_property(&others, object, NULL);
    members.open = schemas_kinds(&others) && (others.count > 0 || !schemas_with(object, "properties"));

    for (int i = 0; i < object->count; i++) {
        struct json_object *required = json_get(object->at[i].schema, "required");
        for (size_t j = 0; j < json_length(required) && !object->document->budget->fault.code; j++)
            *add_name(&members, object, json_str(json_item(required, j)).at) = true;
    }
    return members;
}

void members_done(struct members *members)
{
    table_done(&members->names);
}
