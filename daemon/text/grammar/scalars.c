/* Strings, numbers, and the values of an enum. */
#include "text/grammar/compiler.h"
#include "text/grammar/language.h"
#include "text/parse/loose_json.h"

#include <math.h>

/* A bare string that reads as another kind, which its parameter may have, would be taken for that. */
static void remove_ambiguous(struct graph *strings, unsigned read_as)
{
    static const struct {
        enum kind kind;
        const char *pattern;
    } lookalikes[] = {
        { KIND_NUMBER, "^\\s*-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?\\s*$" },
        { KIND_BOOLEAN, "^\\s*([Tt]rue|[Ff]alse)\\s*$" },
        { KIND_NULL, "^\\s*(null|None)\\s*$" },
        { KIND_ARRAY, "^\\s*\\[[^]*\\]\\s*$" },
        { KIND_OBJECT, "^\\s*\\{[^]*\\}\\s*$" },
    };
    for (size_t i = 0; i < COUNT(lookalikes); i++) {
        if (read_as & KIND_STRING && !(read_as & lookalikes[i].kind))
            continue;
        AUTO_GRAPH struct graph others = pattern_language(strings->budget, str_of(lookalikes[i].pattern));
        language_remove(strings, &others);
    }
}

struct graph compile_strings(struct compiler *compiler, const struct schemas *schemas, struct value_style style)
{
    struct graph strings = schemas_strings(schemas);
    if (compiler->banned)
        language_remove(&strings, compiler->banned);
    if (style.form == FORM_BARE)
        remove_ambiguous(&strings, style.read_as);
    return strings;
}

/* Returns where the rule for such a scalar is cached. Schemas repeat themselves, and a date takes a thousand edges. */
static int32_t *scalar_rule(struct compiler *compiler, const struct buf *description)
{
    budget_spend(compiler->machine->budget, 20 + description->size);
    return table_value(&compiler->scalars, description->at, description->size);
}

static void describe_broken(const struct schemas *schemas, struct buf *out)
{
    EACH_ASSERTION(each, schemas)
    if (each->kind == ASSERT_BREAKS)
        buf_format(out, " %p %s", (void *)each->schema, each->name);
}

static void add_call(struct compiler *compiler, int32_t rule, int32_t scalar)
{
    graph_add(compiler->machine, (struct edge){ rule, FINAL, EDGE_CALL, scalar, UNCOUNTED });
}

static int32_t add_own_quote(struct compiler *compiler, int32_t from)
{
    return notation_delimiter(&compiler->notation, from, STRING_QUOTE);
}

void compile_quoted(struct compiler *compiler, int32_t string, int32_t rule)
{
    if (notation_has_quote(&compiler->notation)) {
        int32_t at = graph_call(compiler->machine, add_own_quote(compiler, rule), string);
        graph_link(compiler->machine, add_own_quote(compiler, at), FINAL);
    } else {
        add_call(compiler, rule, string);
    }
}

void compile_string(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule)
{
    int32_t max = schemas_max(schemas, COUNTED_LENGTH);
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "string %d %u %d %d", style.form, style.read_as, schemas_min(schemas, COUNTED_LENGTH),
               max);
    describe_broken(schemas, &description);
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *pattern = json_get(schemas->at[i].schema, "pattern");
        struct json_object *format = json_get(schemas->at[i].schema, "format");
        if (pattern || format) {
            json_text_quote(json_str(pattern), &description);
            json_text_quote(json_str(format), &description);
        }
    }
    bool own_quotes = notation_has_quote(&compiler->notation);
    int32_t *string = scalar_rule(compiler, &description);
    if (!*string) {
        AUTO_GRAPH struct graph strings = compile_strings(compiler, schemas, style);
        *string = terminals_language(&compiler->terminals, &strings, max, style.form != FORM_BARE && !own_quotes);
    }
    compile_quoted(compiler, *string, rule);
}

static void describe_bound(struct bound bound, struct buf *out)
{
    buf_format(out, " %La %d %s", bound.number.value, bound.exclusive, bound.number.digits ?: "");
}

void compile_number(struct compiler *compiler, const struct schemas *schemas, int32_t rule)
{
    struct interval interval = schemas_interval(schemas);
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "number %d", interval.integer);
    for (const struct step *step = interval.steps; step < interval.steps + interval.step_count; step++)
        buf_format(&description, " %d/%d/%d", step->units, step->decimals, step->broken);
    describe_broken(schemas, &description);
    describe_bound(interval.low, &description);
    describe_bound(interval.high, &description);
    int32_t *number = scalar_rule(compiler, &description);
    if (!*number) {
        AUTO_GRAPH struct graph numerals = schemas_numbers(schemas);
        *number = terminals_language(&compiler->terminals, &numerals, NO_LIMIT, false);
    }
    add_call(compiler, rule, *number);
}

static int32_t add_quoted(struct compiler *compiler, int32_t from, struct str text)
{
    if (!budget_spend(compiler->machine->budget, text.size) || !str_is_utf8(text) ||
        (compiler->banned && language_has(compiler->banned, text)))
        return graph_state(compiler->machine);
    if (notation_has_quote(&compiler->notation))
        return add_own_quote(compiler, graph_bytes(compiler->machine, add_own_quote(compiler, from), text));
    AUTO_BUF struct buf quoted = { 0 };
    json_text_quote(text, &quoted);
    return terminals_choice(&compiler->terminals, from, buf_str(&quoted));
}

static int32_t add_container(struct compiler *compiler, int32_t from, struct json_object *value)
{
    struct graph *machine = compiler->machine;
    struct terminals *terminals = &compiler->terminals;
    bool is_object = json_is_object(value);
    int32_t first = terminals_space(terminals, graph_text(machine, from, is_object ? "{" : "[")), at = first;
    for (size_t i = 0; i < json_length(value) && !machine->budget->fault.code; i++)
        at = compile_literal(compiler, at == first ? at : graph_call(machine, at, terminals->comma),
                             json_item(value, i));
    if (is_object) {
        json_object_object_foreach (value, name, member) {
            at = add_quoted(compiler, at == first ? at : graph_call(machine, at, terminals->comma), str_of(name));
            at = compile_literal(compiler, terminals_space(terminals, graph_text(machine, at, ":")), member);
        }
    }
    return graph_text(machine, at == first ? at : terminals_space(terminals, at), is_object ? "}" : "]");
}

int32_t compile_literal(struct compiler *compiler, int32_t from, struct json_object *value)
{
    unsigned kind = kind_of_value(value);
    if (!budget_spend(compiler->machine->budget, 8 + value_digit_steps(value)) ||
        (kind == KIND_NUMBER && !isfinite(value_number(value).value)))
        return graph_state(compiler->machine);
    if (kind & (KIND_ARRAY | KIND_OBJECT))
        return add_container(compiler, from, value);
    if (kind == KIND_STRING)
        return add_quoted(compiler, from, json_str(value));
    AUTO_BUF struct buf text = { 0 };
    if (kind == KIND_NUMBER)
        number_write(value_number(value), &text);
    else
        buf_add(&text, str_of(!value ? "null" : json_object_get_boolean(value) ? "true" : "false"));
    return terminals_choice(&compiler->terminals, from, buf_str(&text));
}

struct values compile_values(struct compiler *compiler, const struct schemas *schemas, struct value_style style)
{
    AUTO_GRAPH struct graph strings = compile_strings(compiler, schemas, style);
    return schemas_values(schemas, &strings);
}

void compile_choices(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule)
{
    struct values values = compile_values(compiler, schemas, style);
    if (values.count > 0 && (style.form == FORM_TAGS || style.form == FORM_LINED_TAGS)) {
        const char *keyword = schemas_with(schemas, "enum") ? "enum" : "const";
        schema_refuse(schemas->document, schemas_with(schemas, keyword), ERR_UNSUPPORTED, keyword,
                      "has a map, which cannot be enforced in a call made of tags; use properties");
    }
    for (size_t i = 0; i < values.count; i++) {
        struct json_object *value = values.at[i];
        bool bare = json_is_string(value) && style.form == FORM_BARE;
        int32_t end = bare ? terminals_choice(&compiler->terminals, rule, json_str(value))
                           : compile_literal(compiler, rule, value);
        graph_link(compiler->machine, end, FINAL);
    }
    free(values.at);
}
