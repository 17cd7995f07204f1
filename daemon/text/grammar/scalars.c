/* Strings, numbers, and the values of an enum. */
#include "text/grammar/compiler.h"
#include "text/grammar/keywords.h"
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

static void add_call(struct compiler *compiler, int32_t rule, int32_t scalar)
{
    graph_add(compiler->machine, (struct edge){ rule, FINAL, EDGE_CALL, scalar, UNCOUNTED });
}

static int32_t add_own_quote(struct compiler *compiler, int32_t from)
{
    return notation_delimiter(&compiler->notation, from, STRING_QUOTE);
}

void compile_string(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule)
{
    int32_t max = schemas_max(schemas, "maxLength");
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "string %d %u %d %d", style.form, style.read_as, schemas_min(schemas, "minLength"), max);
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
    if (own_quotes) {
        int32_t at = graph_call(compiler->machine, add_own_quote(compiler, rule), *string);
        graph_link(compiler->machine, add_own_quote(compiler, at), FINAL);
    } else {
        add_call(compiler, rule, *string);
    }
}

static void describe_bound(struct bound bound, struct buf *out)
{
    buf_format(out, " %La %d %s", bound.number.value, bound.exclusive, bound.number.digits ?: "");
}

void compile_number(struct compiler *compiler, const struct schemas *schemas, int32_t rule)
{
    struct interval interval = schemas_interval(schemas);
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "number %d %d", interval.integer, interval.step);
    describe_bound(interval.low, &description);
    describe_bound(interval.high, &description);
    int32_t *number = scalar_rule(compiler, &description);
    if (!*number) {
        AUTO_GRAPH struct graph numerals = number_range_language(compiler->machine->budget, &interval);
        *number = terminals_language(&compiler->terminals, &numerals, NO_LIMIT, false);
    }
    add_call(compiler, rule, *number);
}

/* The first enum need not be searched for a value that came from it. */
static bool is_listed(const struct schemas *schemas, struct json_object *value, const struct json_object *source)
{
    for (int i = 0; i < schemas->count && budget_spend(schemas->document->budget, 4); i++) {
        struct json_object *schema = schemas->at[i].schema;
        if (!(source && schema_choices(schema).list == source) && !schema_lists(schemas->document, schema, value))
            return false;
    }
    return true;
}

static bool string_fits(const struct schemas *schemas, const struct graph *strings, struct str text)
{
    size_t length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += (text.at[i] & 0xc0) != 0x80;
    return budget_spend(strings->budget, text.size) && str_is_utf8(text) &&
           length <= (size_t)schemas_max(schemas, "maxLength") && language_has(strings, text);
}

bool compile_allows(const struct schemas *schemas, const struct graph *strings, struct json_object *string)
{
    return is_listed(schemas, string, NULL) && string_fits(schemas, strings, json_str(string));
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

static int32_t add_literal(struct compiler *compiler, int32_t from, struct json_object *value);

static int32_t add_container(struct compiler *compiler, int32_t from, struct json_object *value)
{
    struct graph *machine = compiler->machine;
    struct terminals *terminals = &compiler->terminals;
    bool is_object = json_is_object(value);
    int32_t first = terminals_space(terminals, graph_text(machine, from, is_object ? "{" : "[")), at = first;
    for (size_t i = 0; i < json_length(value) && !machine->budget->fault.code; i++)
        at = add_literal(compiler, at == first ? at : graph_call(machine, at, terminals->comma), json_item(value, i));
    if (is_object) {
        json_object_object_foreach (value, name, member) {
            at = add_quoted(compiler, at == first ? at : graph_call(machine, at, terminals->comma), str_of(name));
            at = add_literal(compiler, terminals_space(terminals, graph_text(machine, at, ":")), member);
        }
    }
    return graph_text(machine, at == first ? at : terminals_space(terminals, at), is_object ? "}" : "]");
}

/* For a value that JSON cannot spell, this returns a state that is never reached. */
static int32_t add_literal(struct compiler *compiler, int32_t from, struct json_object *value)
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

static void refuse_rules_for_containers(const struct schemas *schemas, unsigned kind, enum form form)
{
    for (int i = 0; i < schemas->count && budget_spend(schemas->document->budget, 40); i++)
        if (keywords_hint(schemas->at[i].schema) & kind || form == FORM_TAGS || form == FORM_LINED_TAGS)
            schema_refuse(schemas->document, schemas->at[i].schema, ERR_UNSUPPORTED,
                          schemas_with(schemas, "enum") ? "enum" : "const",
                          "has a list or a map, which can be enforced only with no other keywords for those");
}

void compile_choices(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule)
{
    struct choices choices = schemas_choices(schemas);
    struct interval interval = schemas_interval(schemas);
    AUTO_GRAPH struct graph strings = compile_strings(compiler, schemas, style);
    size_t steps = 4 + strlen(interval.low.number.digits ?: "") + strlen(interval.high.number.digits ?: "");
    for (size_t i = 0; i < choices.count && budget_spend(compiler->machine->budget, steps); i++) {
        struct json_object *value = choices_at(choices, i);
        unsigned kind = value_kind(value);
        if (!(kind & style.kinds) || !is_listed(schemas, value, choices.list) ||
            (json_is_number(value) && !interval_has(&interval, value_number(value))) ||
            (kind == KIND_STRING && !string_fits(schemas, &strings, json_str(value))))
            continue;
        if (kind & (KIND_ARRAY | KIND_OBJECT))
            refuse_rules_for_containers(schemas, kind, style.form);
        one_of_check(schemas, &(struct candidate){ kind, true, value });
        bool bare = kind == KIND_STRING && style.form == FORM_BARE;
        int32_t end =
            bare ? terminals_choice(&compiler->terminals, rule, json_str(value)) : add_literal(compiler, rule, value);
        graph_link(compiler->machine, end, FINAL);
    }
}
