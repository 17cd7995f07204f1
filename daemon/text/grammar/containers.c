/* Arrays and objects. A minimum is spelt out item by item, and a maximum is kept by counting the commas after that. */
#include "proto/util/mem.h"
#include "text/grammar/compiler.h"
#include "text/grammar/language.h"

static const struct value_style PLAIN = { FORM_JSON, ALL_KINDS };

/* Before 2020 a tuple was a list in `items`. */
static struct json_object *tuple_of(const struct json_object *schema)
{
    return json_get(schema, "prefixItems") ?: json_get(schema, "items");
}

static int32_t item_rule(struct compiler *compiler, const struct schemas *array, size_t index)
{
    struct schemas item = { array->document };
    for (int i = 0; i < array->count && budget_spend(compiler->machine->budget, 8); i++) {
        struct json_object *schema = array->at[i].schema, *rest = json_get(schema, "items");
        if (json_is_array(rest))
            rest = json_get(schema, "additionalItems");
        schemas_add(&item, json_item(tuple_of(schema), index) ?: rest, -1);
    }
    return compile_value(compiler, &item, PLAIN);
}

static int32_t nest(struct graph *machine, int32_t from, int32_t rule)
{
    return graph_then(machine, from, EDGE_NEST, rule, UNCOUNTED);
}

void compile_array(struct compiler *compiler, const struct schemas *schemas, int32_t rule)
{
    struct graph *machine = compiler->machine;
    struct terminals *terminals = &compiler->terminals;
    int32_t min = schemas_min(schemas, "minItems"), max = schemas_max(schemas, "maxItems"), distinct = 0;
    for (int i = 0; i < schemas->count; i++)
        distinct = MAX(distinct, (int32_t)json_length(tuple_of(schemas->at[i].schema)));

    int32_t at = terminals_space(terminals, graph_text(machine, rule, "[")), closing = graph_state(machine), count = 0;
    int32_t rest = item_rule(compiler, schemas, distinct), spelt = MIN(MAX(MAX(min, distinct), 1), max);
    if (min == 0)
        graph_link(machine, graph_text(machine, at, "]"), FINAL);
    while (count < spelt && !machine->budget->fault.code) {
        at = count ? graph_call(machine, at, terminals->comma) : at;
        at = nest(machine, at, count < distinct ? item_rule(compiler, schemas, count) : rest);
        if (++count >= min)
            graph_link(machine, at, closing);
    }
    if (count < max) {
        int32_t next = graph_then(machine, at, EDGE_CALL, terminals->comma, max == NO_LIMIT ? UNCOUNTED : max - count);
        graph_add(machine, (struct edge){ next, at, EDGE_NEST, rest, UNCOUNTED });
    }
    graph_link(machine, graph_text(machine, terminals_space(terminals, closing), "]"), FINAL);
}

/* One object that is being compiled. */
struct object {
    struct compiler *compiler;
    const struct schemas *schemas;
    enum form form;
    struct members members;
    struct schemas naming; /* of propertyNames */
    struct graph names;
    int32_t separator; /* a rule */
};

static void read_naming(struct object *object)
{
    const struct schemas *schemas = object->schemas;
    object->naming = (struct schemas){ schemas->document };
    for (int i = 0; i < schemas->count; i++)
        schemas_add(&object->naming, json_get(schemas->at[i].schema, "propertyNames"), -1);
    if (schemas_with(&object->naming, "anyOf") || schemas_with(&object->naming, "oneOf"))
        schema_refuse(schemas->document, schemas_with(schemas, "propertyNames"), ERR_UNSUPPORTED, "propertyNames",
                      "cannot be enforced with anyOf or oneOf; use enum or pattern");
    object->names = compile_strings(object->compiler, &object->naming, PLAIN);
    if (object->form != FORM_JSON)
        notation_keep_bare_keys(&object->compiler->notation, &object->names);
}

static bool may_be_named(const struct object *object, const char *name)
{
    AUTO(json_object) *string = json_object_new_string(name);
    return schemas_kinds(&object->naming) & KIND_STRING && compile_allows(&object->naming, &object->names, string);
}

/* Makes a rule for the names of undeclared properties. */
static int32_t other_names(struct object *object)
{
    struct compile_budget *budget = object->compiler->machine->budget;
    struct choices choices = schemas_choices(&object->naming);
    AUTO_GRAPH struct graph listed = graph_new(budget);
    AUTO_GRAPH struct graph declared = graph_new(budget);
    for (size_t i = 0; i < choices.count && !budget->fault.code; i++) {
        struct json_object *name = choices_at(choices, i);
        if (value_kind(name) == KIND_STRING && compile_allows(&object->naming, &object->names, name))
            language_add_text(&listed, json_str(name));
    }
    for (size_t i = 0; i < object->members.names.count; i++)
        language_add_text(&declared, str_of(members_name(&object->members, i)));
    graph_seal(&listed, BY_LENGTH);
    graph_seal(&declared, BY_LENGTH);
    if (choices.given || !(schemas_kinds(&object->naming) & KIND_STRING))
        language_keep(&object->names, &listed);
    language_remove(&object->names, &declared);
    bool bare = notation_has_quote(&object->compiler->notation);
    if (bare)
        notation_keep_bare_keys(&object->compiler->notation, &object->names);
    return terminals_language(&object->compiler->terminals, &object->names, schemas_max(&object->naming, "maxLength"),
                              object->form == FORM_JSON && !bare);
}

/* From the end of an argument's key to the end of the tag that closes its value. */
static int32_t add_tagged(struct object *object, int32_t at, enum delimiter key_close, int32_t value)
{
    const struct notation *notation = &object->compiler->notation;
    struct graph *machine = object->compiler->machine;
    const char *newline = object->form == FORM_LINED_TAGS ? "\n" : "";
    at = nest(machine, graph_text(machine, notation_delimiter(notation, at, key_close), newline), value);
    return graph_text(machine, notation_delimiter(notation, graph_text(machine, at, newline), VALUE_CLOSE), newline);
}

/* From the end of a property's name to the end of its value. NULL names any that is not declared. */
static int32_t add_value(struct object *object, int32_t at, const char *name)
{
    struct compiler *compiler = object->compiler;
    struct graph *machine = compiler->machine;
    struct schemas value = { object->schemas->document };
    schemas_add_property(&value, object->schemas, name);
    if (object->form == FORM_JSON)
        return nest(machine, terminals_space(&compiler->terminals, graph_text(machine, at, ":")),
                    compile_value(compiler, &value, PLAIN));

    const struct tool_format *format = compiler->notation.format;
    if (format->shape == CALL_KEYWORDS)
        return add_tagged(object, at, KEY_CLOSE, compile_value(compiler, &value, PLAIN));
    if (*format->delimiters[STRING_KEY_CLOSE]) {
        int32_t string = compile_value(compiler, &value, (struct value_style){ FORM_BARE, KIND_STRING, KIND_STRING });
        int32_t other = compile_value(compiler, &value, (struct value_style){ FORM_JSON, ALL_KINDS & ~KIND_STRING });
        return graph_either(machine, add_tagged(object, at, STRING_KEY_CLOSE, string),
                            add_tagged(object, at, KEY_CLOSE, other));
    }

    /* With no schema to meet, any text will do, however it is read. */
    unsigned read_as = value.count == 0 ? KIND_STRING : name ? tools_kinds(compiler->function, str_of(name)) : 0;
    unsigned kinds = read_as & KIND_STRING ? read_as | (read_as & KIND_NUMBER ? KIND_FRACTION : 0) : ALL_KINDS;
    budget_spend(machine->budget, 200);
    return add_tagged(object, at, KEY_CLOSE,
                      compile_value(compiler, &value, (struct value_style){ FORM_BARE, kinds, read_as }));
}

/* Refuses counts of properties that cannot be kept: names that are not declared may repeat. */
static bool needs_a_member(const struct object *object, int32_t max)
{
    const struct schemas *schemas = object->schemas;
    const struct table *names = &object->members.names;
    int32_t min = schemas_min(schemas, "minProperties"), required = 0;
    for (size_t i = 0; i < names->count; i++)
        required += names->entries[i].value;
    if (min > MAX(required, 1))
        schema_refuse(schemas->document, schemas_with(schemas, "minProperties"), ERR_UNSUPPORTED, "minProperties",
                      "can be enforced only up to 1, or the number that are required");
    if ((size_t)max < names->count)
        schema_refuse(schemas->document, schemas_with(schemas, "maxProperties"), ERR_UNSUPPORTED, "maxProperties",
                      "can be enforced only from the number that are declared");
    return min > 0;
}

/* A declared property, as the reply spells its name. No spelling is the start of another. */
struct key {
    struct buf spelling;
    struct property property;
};

static int by_spelling(const void *a, const void *b)
{
    return strcmp(((const struct key *)a)->spelling.at, ((const struct key *)b)->spelling.at);
}

/* Adds the value of each declared property, which leads to `end`, and fills `keys` with those that can be named. *start
 * is moved past edges that need each required value to be possible. Returns the number of keys. */
static size_t add_values(struct object *object, int32_t *start, int32_t end, struct key *keys)
{
    struct graph *machine = object->compiler->machine;
    const struct table *names = &object->members.names;
    size_t count = 0;
    int32_t previous = -1;
    for (size_t i = 0; i < names->count && !machine->budget->fault.code; i++) {
        const char *name = members_name(&object->members, i);
        struct property property = { (int32_t)i, -1, graph_state(machine), names->entries[i].value };
        if (property.required)
            *start = graph_then(machine, *start, EDGE_NEEDS, property.state, 0);
        if (property.required && !object->compiler->function) { /* OpenAI promises that order, but not in a call */
            property.previous = previous;
            previous = property.bit;
        }
        if (!may_be_named(object, name))
            continue;
        graph_link(machine, add_value(object, property.state, name), end);
        keys[count].property = property;
        notation_spell_key(&object->compiler->notation, object->form != FORM_JSON, name, &keys[count++].spelling);
    }
    return count;
}

/* Sorted keys from `low` to `high`, which agree in `depth` bytes and have come to the state `at` by those. */
struct branch {
    int32_t at, low, high;
    size_t depth;
};

/* Spells sorted keys as a trie from `root`. A branch is taken only while one of its properties may come, so that a name
 * is never begun that cannot be ended. `first` is the first key's place in the grammar's list of properties. */
static void add_trie(struct graph *machine, int32_t root, const struct key *keys, int32_t count, int32_t first)
{
    AUTO_FREE struct branch *pending = xcalloc((size_t)count, sizeof *pending); /* their ranges never overlap */
    pending[0] = (struct branch){ root, 0, count - 1 };
    for (size_t left = 1; left > 0 && !machine->budget->fault.code;) {
        struct branch branch = pending[--left];
        const struct key *key = &keys[branch.low];
        if (branch.depth == key->spelling.size) {
            graph_add(machine, (struct edge){ branch.at, key->property.state, EDGE_MARK, first + branch.low });
            continue;
        }
        for (int32_t low = branch.low, high; low <= branch.high; low = high + 1) {
            const char *byte = &keys[low].spelling.at[branch.depth];
            for (high = low; high < branch.high && keys[high + 1].spelling.at[branch.depth] == *byte;)
                high++;
            budget_spend(machine->budget, (size_t)(high - low) / 8);
            int32_t at = *byte == *BARE_KEY_END ? graph_then(machine, branch.at, EDGE_EMPTY, 0, 0)
                                                : graph_bytes(machine, branch.at, (struct str){ byte, 1 });
            if (high - low < branch.high - branch.low)
                at = graph_then(machine, at, EDGE_IF_ANY, first + low, first + high);
            pending[left++] = (struct branch){ at, low, high, branch.depth + 1 };
        }
    }
}

/* The states of an object between its properties. */
struct object_states {
    int32_t open, end; /* before the first, and after any */
};

static int32_t add_key_open(const struct object *object, int32_t from)
{
    return object->form == FORM_JSON ? from : notation_delimiter(&object->compiler->notation, from, KEY_OPEN);
}

/* Adds the keys to the grammar's properties, and paths from the object's states to their values. Frees their
 * spellings. */
static void add_keys(struct object *object, struct object_states states, struct key *keys, size_t count)
{
    struct graph *machine = object->compiler->machine;
    struct properties *properties = object->compiler->properties;
    int32_t first = (int32_t)properties->count, last = first + (int32_t)count - 1;
    if (count == 0)
        return;
    qsort(keys, count, sizeof *keys, by_spelling);
    int32_t root = graph_then(machine, states.open, EDGE_IF_ANY, first, last);
    int32_t more = graph_then(machine, states.end, EDGE_IF_ANY, first, last);
    graph_add(machine, (struct edge){ more, root, EDGE_CALL, object->separator, UNCOUNTED });
    add_trie(machine, add_key_open(object, root), keys, (int32_t)count, first);
    GROW(properties->at, properties->capacity, properties->count + count);
    for (size_t i = 0; i < count; i++) {
        properties->at[properties->count++] = keys[i].property;
        buf_done(&keys[i].spelling);
    }
}

/* Adds undeclared properties, as many as maxProperties leaves room for. */
static void add_others(struct object *object, struct object_states states, int32_t max)
{
    struct graph *machine = object->compiler->machine;
    int32_t room = max == NO_LIMIT ? UNCOUNTED : max - (int32_t)object->members.names.count;
    if (!object->members.open || (max != NO_LIMIT && room <= 0))
        return;
    int32_t start = graph_then(machine, states.open, EDGE_CALL, FINAL, room);
    graph_add(machine, (struct edge){ states.end, start, EDGE_CALL, object->separator, room });
    int32_t at = graph_call(machine, add_key_open(object, start), other_names(object));
    graph_link(machine, add_value(object, at, NULL), states.end);
}

void compile_object(struct compiler *compiler, const struct schemas *schemas, enum form form, int32_t rule)
{
    struct graph *machine = compiler->machine;
    bool json = form == FORM_JSON;
    bool commas = json || compiler->notation.format->shape == CALL_KEYWORDS;
    /* A rule that begins at FINAL takes nothing. */
    struct object object = { compiler, schemas, form, members_of(schemas),
                             .separator = commas ? compiler->terminals.comma : FINAL };
    one_of_check(schemas, &(struct candidate){ KIND_OBJECT, .object = schemas, .members = &object.members });
    read_naming(&object);
    int32_t max = schemas_max(schemas, "maxProperties"), end = graph_state(machine);
    bool needs_one = needs_a_member(&object, max);

    AUTO_FREE struct key *keys = xcalloc(object.members.names.count, sizeof *keys);
    int32_t start = graph_then(machine, rule, EDGE_EMPTY, 0, 0), first = (int32_t)compiler->properties->count;
    size_t count = add_values(&object, &start, end, keys);
    struct object_states states = { json ? terminals_space(&compiler->terminals, graph_text(machine, start, "{"))
                                         : start,
                                    end };
    add_keys(&object, states, keys, count);
    add_others(&object, states, max);

    int32_t last = first + (int32_t)count - 1, close = graph_then(machine, end, EDGE_IF_COMPLETE, first, last);
    close = json ? terminals_space(&compiler->terminals, close) : close;
    if (!needs_one)
        close = graph_either(machine, close, graph_then(machine, states.open, EDGE_IF_COMPLETE, first, last));
    graph_link(machine, graph_text(machine, close, json ? "}" : ""), FINAL);
    members_done(&object.members);
    graph_done(&object.names);
}
