/* Arrays and objects. A minimum is spelt out item by item, and a maximum is kept by counting the commas after that. */
#include "text/grammar/compiler.h"
#include "text/grammar/pattern.h"
#include "text/reply/loose_json.h"

static const struct manner PLAIN = { FORM_JSON, ALL_KINDS };

/* Before 2020 a tuple was a list in `items`. */
static struct json_object *tuple_of(const struct json_object *schema)
{
    return json_get(schema, "prefixItems") ?: json_get(schema, "items");
}

static int32_t item_rule(struct compiler *compiler, const struct parts *array, size_t index)
{
    struct parts item = { array->document };
    for (int i = 0; i < array->count && effort_spend(compiler->machine->effort, 8); i++) {
        struct json_object *schema = array->at[i].schema, *rest = json_get(schema, "items");
        if (json_object_is_type(rest, json_type_array))
            rest = json_get(schema, "additionalItems");
        parts_add(&item, json_item(tuple_of(schema), index) ?: rest, -1);
    }
    return compile_value(compiler, &item, PLAIN);
}

static int32_t nest(struct graph *machine, int32_t from, int32_t rule)
{
    return graph_then(machine, from, EDGE_NEST, rule, UNCOUNTED);
}

void compile_array(struct compiler *compiler, const struct parts *parts, int32_t rule)
{
    struct graph *machine = compiler->machine;
    struct speller *speller = &compiler->speller;
    int32_t least = parts_least(parts, "minItems"), most = parts_most(parts, "maxItems"), distinct = 0;
    for (int i = 0; i < parts->count; i++)
        distinct = MAX(distinct, (int32_t)json_length(tuple_of(parts->at[i].schema)));

    int32_t at = spell_space(speller, graph_text(machine, rule, "[")), closing = graph_state(machine), count = 0;
    int32_t rest = item_rule(compiler, parts, distinct), spelt = MIN(MAX(MAX(least, distinct), 1), most);
    if (least == 0)
        graph_link(machine, graph_text(machine, at, "]"), FINAL);
    while (count < spelt && !machine->effort->fault.code) {
        at = count ? graph_call(machine, at, speller->comma) : at;
        at = nest(machine, at, count < distinct ? item_rule(compiler, parts, count) : rest);
        if (++count >= least)
            graph_link(machine, at, closing);
    }
    if (count < most) {
        int32_t next = graph_then(machine, at, EDGE_CALL, speller->comma, most == NO_LIMIT ? UNCOUNTED : most - count);
        graph_add(machine, (struct edge){ next, at, EDGE_NEST, rest, UNCOUNTED });
    }
    graph_link(machine, graph_text(machine, spell_space(speller, closing), "]"), FINAL);
}

/* One object that is being compiled. */
struct object {
    struct compiler *compiler;
    const struct parts *parts;
    enum form form;
    struct members members;
    struct parts naming; /* of propertyNames */
    struct graph names;
    int32_t separator; /* a rule */
};

static void read_naming(struct object *object)
{
    const struct parts *parts = object->parts;
    object->naming = (struct parts){ parts->document };
    for (int i = 0; i < parts->count; i++)
        parts_add(&object->naming, json_get(parts->at[i].schema, "propertyNames"), -1);
    if (parts_with(&object->naming, "anyOf") || parts_with(&object->naming, "oneOf"))
        schema_refuse(parts->document, parts_with(parts, "propertyNames"), ERR_UNSUPPORTED, "propertyNames",
                      "cannot be enforced with anyOf or oneOf; use enum or pattern");
    object->names = compile_strings(object->compiler, &object->naming, PLAIN);
    if (object->form != FORM_JSON) {
        AUTO_GRAPH struct graph readable =
            pattern_language(parts->document->effort, str_of("^[^\\0- <>\"']([^\\0-\\x1f<>]*[^\\0- <>])?$"));
        language_keep(&object->names, &readable);
    }
}

static bool may_be_named(const struct object *object, const char *name)
{
    AUTO(json_object) *string = json_object_new_string(name);
    return parts_kinds(&object->naming) & KIND_STRING && compile_allows(&object->naming, &object->names, string);
}

/* A rule for the names of those that are not declared. */
static int32_t other_names(struct object *object)
{
    struct effort *effort = object->compiler->machine->effort;
    struct choices choices = parts_choices(&object->naming);
    AUTO_GRAPH struct graph listed = graph_new(effort);
    AUTO_GRAPH struct graph declared = graph_new(effort);
    for (size_t i = 0; i < choices.count && !effort->fault.code; i++) {
        struct json_object *name = choices_at(choices, i);
        if (value_kind(name) == KIND_STRING && compile_allows(&object->naming, &object->names, name))
            language_add_text(&listed, json_str(name));
    }
    for (size_t i = 0; i < object->members.names.count; i++)
        language_add_text(&declared, str_of(members_name(&object->members, i)));
    graph_seal(&listed, BY_LENGTH);
    graph_seal(&declared, BY_LENGTH);
    if (choices.given || !(parts_kinds(&object->naming) & KIND_STRING))
        language_keep(&object->names, &listed);
    language_remove(&object->names, &declared);
    return spell_language(&object->compiler->speller, &object->names, parts_most(&object->naming, "maxLength"),
                          object->form == FORM_JSON);
}

/* NULL names any that is not declared. */
static int32_t add_name(struct object *object, int32_t from, const char *name)
{
    struct graph *machine = object->compiler->machine;
    if (object->form != FORM_JSON)
        from = graph_text(machine, from, "<parameter=");
    if (!name)
        return graph_call(machine, from, other_names(object));
    if (object->form != FORM_JSON)
        return graph_text(machine, from, name);
    AUTO_BUF struct buf quoted = { 0 };
    json_text_quote(str_of(name), &quoted);
    return graph_bytes(machine, from, buf_str(&quoted));
}

static int32_t add_member(struct object *object, int32_t from, const char *name)
{
    struct compiler *compiler = object->compiler;
    struct graph *machine = compiler->machine;
    struct parts value = { object->parts->document };
    parts_add_property(&value, object->parts, name);
    int32_t at = add_name(object, from, name);
    if (object->form == FORM_JSON)
        return nest(machine, spell_space(&compiler->speller, graph_text(machine, at, ":")),
                    compile_value(compiler, &value, PLAIN));

    /* With no schema to meet, any text will do, however it is read. */
    unsigned read_as = value.count == 0 ? KIND_STRING : name ? tools_kinds(compiler->function, str_of(name)) : 0;
    unsigned kinds = read_as & KIND_STRING ? read_as | (read_as & KIND_NUMBER ? KIND_FRACTION : 0) : ALL_KINDS;
    bool lined = object->form == FORM_LINED_TAGS;
    effort_spend(machine->effort, 200);
    at = nest(machine, graph_text(machine, at, lined ? ">\n" : ">"),
              compile_value(compiler, &value, (struct manner){ FORM_BARE, kinds, read_as }));
    return graph_text(machine, at, lined ? "\n</parameter>\n" : "</parameter>");
}

/* Refuses counts of properties that cannot be kept: names that are not declared may repeat. */
static bool needs_a_member(const struct object *object, int32_t most)
{
    const struct parts *parts = object->parts;
    const struct table *names = &object->members.names;
    int32_t least = parts_least(parts, "minProperties"), required = 0;
    for (size_t i = 0; i < names->count; i++)
        required += names->entries[i].value;
    if (least > MAX(required, 1))
        schema_refuse(parts->document, parts_with(parts, "minProperties"), ERR_UNSUPPORTED, "minProperties",
                      "can be enforced only up to 1, or the number that are required");
    if ((size_t)most < names->count)
        schema_refuse(parts->document, parts_with(parts, "maxProperties"), ERR_UNSUPPORTED, "maxProperties",
                      "can be enforced only from the number that are declared");
    return least > 0;
}

/* `next` is where a member may begin, and `end` where the last has ended. Returns whether all are optional. */
static bool add_members(struct object *object, int32_t next, int32_t end, int32_t most)
{
    struct graph *machine = object->compiler->machine;
    const struct table *names = &object->members.names;
    size_t needed = names->count;
    while (needed > 0 && !names->entries[needed - 1].value)
        needed--;
    for (size_t i = 0; i < names->count && !machine->effort->fault.code; i++) {
        const char *name = members_name(&object->members, i);
        int32_t after = may_be_named(object, name) ? add_member(object, next, name) : graph_state(machine);
        int32_t following = graph_call(machine, after, object->separator);
        if (i + 1 >= needed)
            graph_link(machine, after, end);
        if (!names->entries[i].value)
            graph_link(machine, next, following);
        next = following;
    }
    int32_t room = most - (int32_t)names->count;
    if (object->members.open && room > 0) {
        int32_t after = add_member(object, next, NULL);
        graph_add(machine,
                  (struct edge){ after, next, EDGE_CALL, object->separator, most == NO_LIMIT ? UNCOUNTED : room - 1 });
        graph_link(machine, after, end);
    }
    return needed == 0;
}

void compile_object(struct compiler *compiler, const struct parts *parts, enum form form, int32_t rule)
{
    struct graph *machine = compiler->machine;
    bool json = form == FORM_JSON;
    /* A rule that begins at FINAL takes nothing. */
    struct object object = { compiler, parts, form, members_of(parts),
                             .separator = json ? compiler->speller.comma : FINAL };
    rivals_exclude(parts, &(struct claim){ KIND_OBJECT, .object = parts, .members = &object.members });
    read_naming(&object);
    int32_t most = parts_most(parts, "maxProperties"), end = graph_state(machine);
    bool needs_one = needs_a_member(&object, most);

    int32_t open = json ? spell_space(&compiler->speller, graph_text(machine, rule, "{")) : rule;
    int32_t close = json ? spell_space(&compiler->speller, end) : end;
    if (add_members(&object, graph_then(machine, open, EDGE_EMPTY, 0, 0), end, most) && !needs_one)
        close = graph_either(machine, close, open);
    graph_link(machine, graph_text(machine, close, json ? "}" : ""), FINAL);
    members_done(&object.members);
    graph_done(&object.names);
}
