/* arrays.c: arrays. A minimum is spelt out item by item, and a maximum is kept by counting the commas after that. */
#include "text/grammar/compiler.h"
#include "text/grammar/members.h"

#include <math.h>

static const struct value_style PLAIN = { FORM_JSON, ALL_KINDS };

/* One array that is being compiled. */
struct array {
    struct compiler *compiler;
    const struct schemas *schemas;
    int32_t tuple_size;
    int32_t rest; /* the rule for an item after the tuple */

    /* With uniqueItems, the values that an item may have. They are the grammar's properties from `first` on. */
    struct values listed;
    size_t capacity;
    int32_t first;

    /* Or else an item is a string, and the matcher compares it with those before it. */
    struct graph strings; /* if an item may be a string that is not listed */
    bool compared;
    bool has_others; /* an item may be something that neither way can keep apart */
};

static int32_t item_rule(struct array *array, int32_t index)
{
    struct schemas item = { array->schemas->document };
    schemas_add_item(&item, array->schemas, index);
    return compile_value(array->compiler, &item, PLAIN);
}

static void list_value(struct array *array, struct json_object *value)
{
    struct values *listed = &array->listed;
    for (size_t i = 0; i < listed->count; i++)
        if (values_are_same(array->compiler->machine->budget, listed->at[i], value))
            return;
    if (listed->count == MAX_MEMBERS) {
        budget_give_up(array->compiler->machine->budget);
        return;
    }
    GROW(listed->at, array->capacity, listed->count + 1);
    listed->at[listed->count++] = value;
}

static void list_values(void *arg, const struct schemas *item, unsigned kinds)
{
    struct array *array = arg;
    if (!schemas_choices(item).given) {
        AUTO_GRAPH struct graph strings = compile_strings(array->compiler, item, PLAIN);
        graph_link(&array->strings, graph_embed(&array->strings, START, &strings), FINAL);
        array->compared = true;
        array->has_others |= kinds != KIND_STRING || schemas_max(item, COUNTED_LENGTH) != NO_LIMIT;
        return;
    }
    struct values values = compile_values(array->compiler, item, PLAIN);
    for (size_t i = 0; i < values.count && !array->compiler->machine->budget->fault.code; i++) {
        array->has_others |= json_is_array(values.at[i]) || json_is_object(values.at[i]) ||
                             (json_is_number(values.at[i]) && !isfinite(value_number(values.at[i]).value));
        list_value(array, values.at[i]);
    }
    free(values.at);
}

/* Makes each listed value a property, whose state is a rule that writes it. */
static void add_listed(struct array *array)
{
    struct compiler *compiler = array->compiler;
    struct properties *properties = compiler->properties;
    array->first = (int32_t)properties->count;
    GROW(properties->at, properties->capacity, properties->count + array->listed.count);
    for (size_t i = 0; i < array->listed.count; i++) {
        int32_t rule = graph_state(compiler->machine);
        graph_link(compiler->machine, compile_literal(compiler, rule, array->listed.at[i]), FINAL);
        properties->at[properties->count++] = (struct property){ (int32_t)i, -1, rule, .room = UNCOUNTED };
    }
}

/* A string that could not go on would be a dead end if it were a repeat. */
static void add_compared(struct array *array)
{
    struct compiler *compiler = array->compiler;
    for (size_t i = 0; i < array->listed.count; i++) {
        array->has_others |= !json_is_string(array->listed.at[i]);
        language_add_text(&array->strings, json_str(array->listed.at[i]));
    }
    array->listed.count = 0;
    graph_seal(&array->strings, BY_LENGTH);
    array->has_others |= !language_is_open_ended(&array->strings);
    array->rest = graph_state(compiler->machine);
    compile_quoted(
        compiler,
        terminals_language(&compiler->terminals, &array->strings, NO_LIMIT, !notation_has_quote(&compiler->notation)),
        array->rest);
}

/* Prepares to keep the items apart. Returns the most that the array can have. */
static int32_t make_unique(struct array *array, struct json_object *schema, int32_t max)
{
    struct schemas item = { array->schemas->document };
    schemas_add_item(&item, array->schemas, 0);
    array->strings = graph_new(item.document->budget);
    alternatives_each(&item, list_values, array);
    if (array->compared)
        add_compared(array);
    else
        add_listed(array);
    graph_done(&array->strings);
    if (array->has_others || array->tuple_size > 0)
        schema_refuse(
            item.document, schema, ERR_UNSUPPORTED, "uniqueItems",
            "can be enforced only for the values of an enum, or for strings of unlimited length; leave it out");
    return array->compared ? max : MIN(max, (int32_t)array->listed.count);
}

static void add_item(struct array *array, int32_t from, int32_t to, int32_t index)
{
    struct graph *machine = array->compiler->machine;
    if (array->compared)
        graph_add(machine,
                  (struct edge){ graph_then(machine, from, EDGE_NEST, array->rest, UNCOUNTED), to, EDGE_IF_DISTINCT });
    else if (array->listed.count == 0)
        graph_add(machine,
                  (struct edge){ from, to, EDGE_NEST, index < array->tuple_size ? item_rule(array, index) : array->rest,
                                 UNCOUNTED });
    for (int32_t i = array->first; i < array->first + (int32_t)array->listed.count; i++) {
        int32_t at = graph_then(machine, from, EDGE_IF_ANY, i, i);
        at = graph_then(machine, at, EDGE_NEST, array->compiler->properties->at[i].state, UNCOUNTED);
        graph_add(machine, (struct edge){ at, to, EDGE_MARK, i });
    }
}

void compile_array(struct compiler *compiler, const struct schemas *schemas, int32_t rule)
{
    struct graph *machine = compiler->machine;
    struct terminals *terminals = &compiler->terminals;
    struct array array = { compiler, schemas, schemas_tuple_size(schemas) };
    int32_t min = schemas_min(schemas, COUNTED_ITEMS), max = schemas_max(schemas, COUNTED_ITEMS), count = 0;
    struct json_object *unique = schemas_with_unique_items(schemas);
    if (unique && max > 1)
        max = make_unique(&array, unique, max);
    else
        array.rest = item_rule(&array, array.tuple_size);

    int32_t at = terminals_space(terminals, graph_text(machine, rule, "[")), closing = graph_state(machine);
    int32_t spelt = MIN(MAX(MAX(min, array.tuple_size), 1), max);
    if (min == 0 && max >= 0)
        graph_link(machine, graph_text(machine, at, "]"), FINAL);
    while (count < spelt && !machine->budget->fault.code) {
        int32_t from = count ? graph_call(machine, at, terminals->comma) : at;
        add_item(&array, from, at = graph_state(machine), count);
        if (++count >= min)
            graph_link(machine, at, closing);
    }
    if (count < max) {
        int32_t next = graph_then(machine, at, EDGE_CALL, terminals->comma, max == NO_LIMIT ? UNCOUNTED : max - count);
        add_item(&array, next, at, count);
    }
    graph_link(machine, graph_text(machine, terminals_space(terminals, closing), "]"), FINAL);
    free(array.listed.at);
}
