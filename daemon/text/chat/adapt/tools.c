/* tools.c: templates that write a tool's schema in a notation of their own fail on much of JSON Schema. The schemas are
 * rewritten in steps, until the template takes them. Only the prompt has the result: a call is still parsed and
 * constrained by the schema as it was given. */
#include "text/chat/adapt/steps.h"

/* Each step changes a tool's `function` in place. */
typedef void tool_step(struct json_object *function);

static struct json_object *properties_of(struct json_object *function)
{
    return json_get(json_get(function, "parameters"), "properties");
}

static void fill_description(struct json_object *owner)
{
    if (json_is_object(owner) && !json_get(owner, "description"))
        json_set_text(owner, "description", "");
}

static void fill_parameters(struct json_object *function)
{
    if (!json_get(function, "parameters"))
        json_set_text(json_add_object(function, "parameters"), "type", "object");
    if (!json_is_object(properties_of(function)))
        json_add_object(json_get(function, "parameters"), "properties");
}

static struct json_object *as_json_text(struct json_object *value)
{
    AUTO_BUF struct buf text = { 0 };
    content_add_json(&text, value);
    return json_from_str(buf_str(&text));
}

/* gpt-oss's template joins the default of an enum or a oneOf to a string, and so wants it to be one. */
static void spell_defaults(struct json_object *function)
{
    json_object_object_foreach (properties_of(function), name, schema) {
        (void)name;
        struct json_object *value;
        if (json_object_object_get_ex(schema, "default", &value) && !json_is_string(value) &&
            (json_get(schema, "enum") || json_get(schema, "oneOf")))
            json_set(schema, "default", as_json_text(value));
    }
}

static void describe_parameters(struct json_object *function)
{
    json_object_object_foreach (properties_of(function), name, schema) {
        (void)name;
        fill_description(schema);
    }
}

/* Leaves a parameter its description and a scalar type. The rest of its schema follows the description, as JSON. */
static struct json_object *flatten(struct json_object *schema)
{
    static const char *const scalars[] = { "string", "number", "integer", "boolean" };
    AUTO(json_object) *rest = json_share_all(NULL, schema);
    AUTO_BUF struct buf text = { 0 };
    struct json_object *flat = json_object_new_object();
    if (str_is_any(json_str(json_get(schema, "type")), scalars, COUNT(scalars))) {
        json_share(flat, "type", schema, "type");
        json_object_object_del(rest, "type");
    }
    buf_add(&text, json_str(json_get(schema, "description")));
    json_object_object_del(rest, "description");
    if (json_object_object_length(rest) > 0) {
        buf_add(&text, str_of(text.size > 0 ? " " : ""));
        content_add_json(&text, rest);
    }
    return json_set(flat, "description", json_from_str(buf_str(&text)));
}

static void flatten_parameters(struct json_object *function)
{
    struct json_object *flat = json_object_new_object();
    json_object_object_foreach (properties_of(function), name, schema)
        json_set(flat, name, flatten(schema));
    json_set(json_get(function, "parameters"), "properties", flat);
}

void adapt_tools(const struct probe *probe)
{
    static tool_step *const steps[] = { fill_description, fill_parameters, spell_defaults, describe_parameters,
                                        flatten_parameters };
    if (probe_renders_question(probe))
        return;
    /* If there are no tools, this is an empty list, for a template that loops over them without a test. */
    struct json_object *given = json_get(probe->variables, "tools");
    AUTO(json_object) *tools = given ? json_copy(given) : json_object_new_array();
    for (size_t step = 0; tools && step < COUNT(steps); step++) {
        for (size_t i = 0; i < json_length(tools); i++)
            steps[step](json_get(json_item(tools, i), "function"));
        if (probe_takes_value(probe, "tools", tools)) {
            json_set(probe->variables, "tools", TAKE(tools));
            return;
        }
    }
}
