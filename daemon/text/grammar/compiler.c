#include "text/grammar/compiler.h"

/* The key of a value's rule. Only the schemas in use are hashed. */
struct value_key {
    uintptr_t form, kinds, read_as;
    struct json_object *schemas[MAX_SCHEMAS];
};

void compiler_start(struct compiler *compiler, struct graph *machine, struct properties *properties)
{
    *compiler = (struct compiler){ .machine = machine, .properties = properties, .document.budget = machine->budget };
    terminals_start(&compiler->terminals, machine);
}

void compiler_done(struct compiler *compiler)
{
    terminals_done(&compiler->terminals);
    table_done(&compiler->values);
    table_done(&compiler->scalars);
}

void compiler_use_format(struct compiler *compiler, const struct tool_format *format)
{
    compiler->notation.format = format;
    if (!notation_has_quote(&compiler->notation))
        return;
    table_done(&compiler->values); /* the rules so far have JSON's quotes */
    table_done(&compiler->scalars);
    compiler->values = compiler->scalars = (struct table){ 0 };
    compiler->values_made = 0;
}

int32_t compile_value(struct compiler *compiler, const struct schemas *schemas, struct value_style style)
{
    struct value_key key_of_value = { style.form, style.kinds, style.read_as };
    for (int i = 0; i < schemas->count; i++)
        key_of_value.schemas[i] = schemas->at[i].schema;
    size_t size = offsetof(struct value_key, schemas) + schemas->count * sizeof *key_of_value.schemas;
    int32_t *rule = table_value(&compiler->values, &key_of_value, size);
    if (!*rule)
        *rule = graph_state(compiler->machine);
    return *rule;
}

static void add_word(struct compiler *compiler, const struct schemas *schemas, const char *word, int32_t rule)
{
    AUTO(json_object) *value = json_tokener_parse(word);
    one_of_check(schemas, &(struct candidate){ value_kind(value), true, value });
    graph_link(compiler->machine, terminals_choice(&compiler->terminals, rule, str_of(word)), FINAL);
}

/* Compiles schemas that leave no alternatives to choose from. */
static void add_kinds(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule)
{
    style.kinds &= schemas_kinds(schemas);
    if (schemas_choices(schemas).given) {
        compile_choices(compiler, schemas, style, rule);
        return;
    }
    unsigned kinds = (style.kinds & schemas_hint(schemas)) ?: style.kinds;
    static const unsigned unlisted[] = { KIND_STRING, KIND_NUMBER | KIND_FRACTION, KIND_ARRAY };
    for (size_t i = 0; i < COUNT(unlisted); i++)
        if (kinds & unlisted[i])
            one_of_check(schemas, &(struct candidate){ kinds & unlisted[i] });
    if (kinds & KIND_NULL)
        add_word(compiler, schemas, "null", rule);
    if (kinds & KIND_BOOLEAN) {
        add_word(compiler, schemas, "true", rule);
        add_word(compiler, schemas, "false", rule);
    }
    if (kinds & KIND_STRING)
        compile_string(compiler, schemas, style, rule);
    if (kinds & KIND_NUMBER)
        compile_number(compiler, schemas, rule);
    if (kinds & KIND_ARRAY)
        compile_array(compiler, schemas, rule);
    if (kinds & KIND_OBJECT)
        compile_object(compiler, schemas, style.form == FORM_BARE ? FORM_JSON : style.form, rule);
}

/* Takes each branch of each anyOf and oneOf in turn, as one more schema. Schema i has the places 2i and 2i + 1. */
static void add_alternatives(struct compiler *compiler, struct schemas *schemas, int place, struct value_style style,
                             int32_t rule)
{
    struct json_object *branches = NULL;
    for (; place < 2 * schemas->count; place++)
        if ((branches = json_get(schemas->at[place / 2].schema, place % 2 ? "oneOf" : "anyOf")))
            break;
    if (budget_spend(compiler->machine->budget, 20 + 20 * schemas->count) && !branches)
        add_kinds(compiler, schemas, style, rule);
    int count = schemas->count;
    for (size_t i = 0; i < json_length(branches) && !compiler->machine->budget->fault.code; i++) {
        schemas->at[place / 2].chosen = i;
        schemas_add(schemas, json_item(branches, i), place / 2);
        add_alternatives(compiler, schemas, place + 1, style, rule);
        schemas->count = count;
    }
}

static void make_value(struct compiler *compiler, size_t number)
{
    struct value_key key_of_value = { 0 };
    struct str key = table_key(&compiler->values, number);
    memcpy(&key_of_value, key.at, key.size);
    struct schemas schemas = { &compiler->document };
    for (size_t i = 0; i < MAX_SCHEMAS && key_of_value.schemas[i]; i++)
        schemas_add(&schemas, key_of_value.schemas[i], -1);
    struct value_style style = { (enum form)key_of_value.form, (unsigned)key_of_value.kinds,
                                 (unsigned)key_of_value.read_as };
    add_alternatives(compiler, &schemas, 0, style, compiler->values.entries[number].value);
}

int32_t compile_schema(struct compiler *compiler, struct json_object *schema, struct value_style style)
{
    compiler->document.root = schema;
    struct schemas schemas = { &compiler->document };
    schemas_add(&schemas, schema, -1);
    int32_t rule = compile_value(compiler, &schemas, style);
    while (compiler->values_made < compiler->values.count && !compiler->machine->budget->fault.code)
        make_value(compiler, compiler->values_made++);
    return rule;
}
