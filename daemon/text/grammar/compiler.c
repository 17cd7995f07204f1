#include "text/grammar/compiler.h"

/* The key of a value's rule, of which only the schemas in use count. */
struct wish {
    uintptr_t form, kinds, read_as;
    struct json_object *schemas[MAX_PARTS];
};

void compiler_start(struct compiler *compiler, struct graph *machine, struct properties *properties)
{
    *compiler = (struct compiler){ .machine = machine, .properties = properties, .document.effort = machine->effort };
    speller_start(&compiler->speller, machine);
}

void compiler_done(struct compiler *compiler)
{
    speller_done(&compiler->speller);
    table_done(&compiler->values);
    table_done(&compiler->scalars);
}

int32_t compile_value(struct compiler *compiler, const struct parts *parts, struct manner manner)
{
    struct wish wish = { manner.form, manner.kinds, manner.read_as };
    for (int i = 0; i < parts->count; i++)
        wish.schemas[i] = parts->at[i].schema;
    size_t size = offsetof(struct wish, schemas) + parts->count * sizeof *wish.schemas;
    int32_t *rule = table_value(&compiler->values, &wish, size);
    if (!*rule)
        *rule = graph_state(compiler->machine);
    return *rule;
}

static void add_word(struct compiler *compiler, const struct parts *parts, const char *word, int32_t rule)
{
    AUTO(json_object) *value = json_tokener_parse(word);
    rivals_exclude(parts, &(struct claim){ value_kind(value), true, value });
    graph_link(compiler->machine, spell_choice(&compiler->speller, rule, str_of(word)), FINAL);
}

/* For parts that leave no alternatives to choose from. */
static void add_kinds(struct compiler *compiler, const struct parts *parts, struct manner manner, int32_t rule)
{
    manner.kinds &= parts_kinds(parts);
    if (parts_choices(parts).given) {
        compile_choices(compiler, parts, manner, rule);
        return;
    }
    unsigned kinds = (manner.kinds & parts_hint(parts)) ?: manner.kinds;
    static const unsigned unlisted[] = { KIND_STRING, KIND_NUMBER | KIND_FRACTION, KIND_ARRAY };
    for (size_t i = 0; i < COUNT(unlisted); i++)
        if (kinds & unlisted[i])
            rivals_exclude(parts, &(struct claim){ kinds & unlisted[i] });
    if (kinds & KIND_NULL)
        add_word(compiler, parts, "null", rule);
    if (kinds & KIND_BOOLEAN) {
        add_word(compiler, parts, "true", rule);
        add_word(compiler, parts, "false", rule);
    }
    if (kinds & KIND_STRING)
        compile_string(compiler, parts, manner, rule);
    if (kinds & KIND_NUMBER)
        compile_number(compiler, parts, rule);
    if (kinds & KIND_ARRAY)
        compile_array(compiler, parts, rule);
    if (kinds & KIND_OBJECT)
        compile_object(compiler, parts, manner.form == FORM_BARE ? FORM_JSON : manner.form, rule);
}

/* Takes each branch of each anyOf and oneOf in turn, as one more part. Part i has the places 2i and 2i + 1. */
static void add_alternatives(struct compiler *compiler, struct parts *parts, int place, struct manner manner,
                             int32_t rule)
{
    struct json_object *branches = NULL;
    for (; place < 2 * parts->count; place++)
        if ((branches = json_get(parts->at[place / 2].schema, place % 2 ? "oneOf" : "anyOf")))
            break;
    if (effort_spend(compiler->machine->effort, 20 + 20 * parts->count) && !branches)
        add_kinds(compiler, parts, manner, rule);
    int count = parts->count;
    for (size_t i = 0; i < json_length(branches) && !compiler->machine->effort->fault.code; i++) {
        parts->at[place / 2].chosen = i;
        parts_add(parts, json_item(branches, i), place / 2);
        add_alternatives(compiler, parts, place + 1, manner, rule);
        parts->count = count;
    }
}

static void make_value(struct compiler *compiler, size_t number)
{
    struct wish wish = { 0 };
    struct str key = table_key(&compiler->values, number);
    memcpy(&wish, key.at, key.size);
    struct parts parts = { &compiler->document };
    for (size_t i = 0; i < MAX_PARTS && wish.schemas[i]; i++)
        parts_add(&parts, wish.schemas[i], -1);
    struct manner manner = { (enum form)wish.form, (unsigned)wish.kinds, (unsigned)wish.read_as };
    add_alternatives(compiler, &parts, 0, manner, compiler->values.entries[number].value);
}

int32_t compile_schema(struct compiler *compiler, struct json_object *schema, struct manner manner)
{
    compiler->document.root = schema;
    struct parts parts = { &compiler->document };
    parts_add(&parts, schema, -1);
    int32_t rule = compile_value(compiler, &parts, manner);
    while (compiler->values_made < compiler->values.count && !compiler->machine->effort->fault.code)
        make_value(compiler, compiler->values_made++);
    return rule;
}
