#include "text/grammar/compiler.h"

#include "text/parse/scan.h"

void compiler_start(struct compiler *compiler, struct graph *machine, struct properties *properties)
{
    *compiler = (struct compiler){ .machine = machine, .properties = properties, .document.budget = machine->budget };
    terminals_start(&compiler->terminals, machine);
}

void compiler_done(struct compiler *compiler)
{
    terminals_done(&compiler->terminals);
    document_done(&compiler->document);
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
    AUTO_BUF struct buf key = { 0 };
    style.kinds &= ~schemas->excluded_kinds;
    buf_add(&key, (struct str){ (const char *)&style, sizeof style });
    schemas_write_key(schemas, &key);
    int32_t *rule = table_value(&compiler->values, key.at, key.size);
    if (!*rule)
        *rule = graph_state(compiler->machine);
    return *rule;
}

static void add_word(struct compiler *compiler, const struct schemas *schemas, const char *word, int32_t rule)
{
    AUTO(json_object) *value = json_tokener_parse(word);
    if (schemas_list(schemas, value, NULL))
        graph_link(compiler->machine, terminals_choice(&compiler->terminals, rule, str_of(word)), FINAL);
}

/* The value whose rule is being made. */
struct target {
    struct compiler *compiler;
    struct value_style style;
    int32_t rule;
};

static void add_alternative(void *arg, const struct schemas *schemas, unsigned kinds)
{
    const struct target *target = arg;
    struct compiler *compiler = target->compiler;
    struct value_style style = target->style;
    int32_t rule = target->rule;
    if (schemas_choices(schemas).given) {
        compile_choices(compiler, schemas, style, rule);
        return;
    }
    if (kinds & KIND_NULL)
        add_word(compiler, schemas, "null", rule);
    if (kinds & KIND_BOOLEAN) {
        add_word(compiler, schemas, "true", rule);
        add_word(compiler, schemas, "false", rule);
    }
    if (kinds & KIND_STRING)
        compile_string(compiler, schemas, style, rule);
    if (kinds & NUMBERS)
        compile_number(compiler, schemas, rule);
    if (kinds & KIND_ARRAY)
        compile_array(compiler, schemas, rule);
    if (kinds & KIND_OBJECT)
        compile_object(compiler, schemas, style.form == FORM_BARE ? FORM_JSON : style.form, rule);
}

static void make_value(struct compiler *compiler, size_t number)
{
    struct target target = { compiler, .rule = compiler->values.entries[number].value };
    struct str key = table_key(&compiler->values, number);
    memcpy(&target.style, key.at, sizeof target.style);
    struct schemas schemas = { &compiler->document, .excluded_kinds = ALL_KINDS & ~target.style.kinds };
    schemas_add_key(&schemas, str_from(key, sizeof target.style));
    alternatives_each(&schemas, add_alternative, &target);
}

int32_t compile_schema(struct compiler *compiler, struct json_object *schema, struct value_style style)
{
    document_open(&compiler->document, schema);
    struct schemas schemas = { &compiler->document };
    schemas_add(&schemas, schema, -1);
    int32_t rule = compile_value(compiler, &schemas, style);
    while (compiler->values_made < compiler->values.count && !compiler->machine->budget->fault.code)
        make_value(compiler, compiler->values_made++);
    return rule;
}
