/* Strings, numbers, and the values of an enum. */
#include "text/grammar/compiler.h"
#include "text/grammar/keywords.h"
#include "text/grammar/pattern.h"
#include "text/parse/loose_json.h"

#include <math.h>

/* A bare string that reads as another kind, which its parameter may have, would be taken for that. */
static void remove_lookalikes(struct graph *strings, unsigned read_as)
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
        AUTO_GRAPH struct graph others = pattern_language(strings->effort, str_of(lookalikes[i].pattern));
        language_remove(strings, &others);
    }
}

struct graph compile_strings(struct compiler *compiler, const struct parts *parts, struct manner manner)
{
    struct graph strings = parts_strings(parts);
    if (compiler->banned)
        language_remove(&strings, compiler->banned);
    if (manner.form == FORM_BARE)
        remove_lookalikes(&strings, manner.read_as);
    return strings;
}

/* Where the rule for such a scalar is kept. Schemas repeat themselves, and a date takes a thousand edges. */
static int32_t *scalar_rule(struct compiler *compiler, const struct buf *description)
{
    effort_spend(compiler->machine->effort, 20 + description->size);
    return table_value(&compiler->scalars, description->at, description->size);
}

static void add_call(struct compiler *compiler, int32_t rule, int32_t scalar)
{
    graph_add(compiler->machine, (struct edge){ rule, FINAL, EDGE_CALL, scalar, UNCOUNTED });
}

void compile_string(struct compiler *compiler, const struct parts *parts, struct manner manner, int32_t rule)
{
    int32_t most = parts_most(parts, "maxLength");
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "string %d %u %d %d", manner.form, manner.read_as, parts_least(parts, "minLength"), most);
    for (int i = 0; i < parts->count; i++) {
        struct json_object *pattern = json_get(parts->at[i].schema, "pattern");
        struct json_object *format = json_get(parts->at[i].schema, "format");
        if (pattern || format) {
            json_text_quote(json_str(pattern), &description);
            json_text_quote(json_str(format), &description);
        }
    }
    int32_t *string = scalar_rule(compiler, &description);
    if (!*string) {
        AUTO_GRAPH struct graph strings = compile_strings(compiler, parts, manner);
        *string = spell_language(&compiler->speller, &strings, most, manner.form != FORM_BARE);
    }
    add_call(compiler, rule, *string);
}

static void describe_bound(struct bound bound, struct buf *out)
{
    buf_format(out, " %La %d %s", bound.number.value, bound.exclusive, bound.number.digits ?: "");
}

void compile_number(struct compiler *compiler, const struct parts *parts, int32_t rule)
{
    struct interval interval = parts_interval(parts);
    AUTO_BUF struct buf description = { 0 };
    buf_format(&description, "number %d %d", interval.whole, interval.step);
    describe_bound(interval.low, &description);
    describe_bound(interval.high, &description);
    int32_t *number = scalar_rule(compiler, &description);
    if (!*number) {
        AUTO_GRAPH struct graph numerals = numerals_language(compiler->machine->effort, &interval);
        *number = spell_language(&compiler->speller, &numerals, NO_LIMIT, false);
    }
    add_call(compiler, rule, *number);
}

/* The first enum need not be searched for a value that came from it. */
static bool is_listed(const struct parts *parts, struct json_object *value, const struct json_object *source)
{
    for (int i = 0; i < parts->count && effort_spend(parts->document->effort, 4); i++) {
        struct json_object *schema = parts->at[i].schema;
        if (!(source && schema_choices(schema).list == source) && !schema_lists(parts->document, schema, value))
            return false;
    }
    return true;
}

static bool string_fits(const struct parts *parts, const struct graph *strings, struct str text)
{
    size_t length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += (text.at[i] & 0xc0) != 0x80;
    return effort_spend(strings->effort, text.size) && str_valid_utf8(text) == text.size &&
           length <= (size_t)parts_most(parts, "maxLength") && language_has(strings, text);
}

bool compile_allows(const struct parts *parts, const struct graph *strings, struct json_object *string)
{
    return is_listed(parts, string, NULL) && string_fits(parts, strings, json_str(string));
}

static int32_t add_quoted(struct compiler *compiler, int32_t from, struct str text)
{
    if (!effort_spend(compiler->machine->effort, text.size) || str_valid_utf8(text) < text.size ||
        (compiler->banned && language_has(compiler->banned, text)))
        return graph_state(compiler->machine);
    AUTO_BUF struct buf quoted = { 0 };
    json_text_quote(text, &quoted);
    return spell_choice(&compiler->speller, from, buf_str(&quoted));
}

static int32_t add_literal(struct compiler *compiler, int32_t from, struct json_object *value);

static int32_t add_container(struct compiler *compiler, int32_t from, struct json_object *value)
{
    struct graph *machine = compiler->machine;
    struct speller *speller = &compiler->speller;
    bool is_object = json_object_is_type(value, json_type_object);
    int32_t first = spell_space(speller, graph_text(machine, from, is_object ? "{" : "[")), at = first;
    for (size_t i = 0; i < json_length(value) && !machine->effort->fault.code; i++)
        at = add_literal(compiler, at == first ? at : graph_call(machine, at, speller->comma), json_item(value, i));
    if (is_object) {
        json_object_object_foreach (value, name, member) {
            at = add_quoted(compiler, at == first ? at : graph_call(machine, at, speller->comma), str_of(name));
            at = add_literal(compiler, spell_space(speller, graph_text(machine, at, ":")), member);
        }
    }
    return graph_text(machine, at == first ? at : spell_space(speller, at), is_object ? "}" : "]");
}

/* For one that JSON cannot spell, it gives a state that is never reached. */
static int32_t add_literal(struct compiler *compiler, int32_t from, struct json_object *value)
{
    unsigned kind = kind_of_value(value);
    if (!effort_spend(compiler->machine->effort, 8 + value_digit_steps(value)) ||
        (kind == KIND_NUMBER && !isfinite(value_number(value).value)))
        return graph_state(compiler->machine);
    if (kind & (KIND_ARRAY | KIND_OBJECT))
        return add_container(compiler, from, value);
    if (kind == KIND_STRING)
        return add_quoted(compiler, from, json_str(value));
    AUTO_BUF struct buf text = { 0 };
    if (kind == KIND_NUMBER)
        numeral_write(value_number(value), &text);
    else
        buf_add(&text, str_of(!value ? "null" : json_object_get_boolean(value) ? "true" : "false"));
    return spell_choice(&compiler->speller, from, buf_str(&text));
}

static void refuse_rules_for_containers(const struct parts *parts, unsigned kind, enum form form)
{
    for (int i = 0; i < parts->count && effort_spend(parts->document->effort, 40); i++)
        if (keywords_hint(parts->at[i].schema) & kind || form == FORM_TAGS || form == FORM_LINED_TAGS)
            schema_refuse(parts->document, parts->at[i].schema, ERR_UNSUPPORTED,
                          parts_with(parts, "enum") ? "enum" : "const",
                          "has a list or a map, which can be enforced only with no other keywords for those");
}

void compile_choices(struct compiler *compiler, const struct parts *parts, struct manner manner, int32_t rule)
{
    struct choices choices = parts_choices(parts);
    struct interval interval = parts_interval(parts);
    AUTO_GRAPH struct graph strings = compile_strings(compiler, parts, manner);
    size_t steps = 4 + strlen(interval.low.number.digits ?: "") + strlen(interval.high.number.digits ?: "");
    for (size_t i = 0; i < choices.count && effort_spend(compiler->machine->effort, steps); i++) {
        struct json_object *value = choices_at(choices, i);
        unsigned kind = value_kind(value);
        if (!(kind & manner.kinds) || !is_listed(parts, value, choices.list) ||
            (json_is_number(value) && !interval_has(&interval, value_number(value))) ||
            (kind == KIND_STRING && !string_fits(parts, &strings, json_str(value))))
            continue;
        if (kind & (KIND_ARRAY | KIND_OBJECT))
            refuse_rules_for_containers(parts, kind, manner.form);
        rivals_exclude(parts, &(struct claim){ kind, true, value });
        bool bare = kind == KIND_STRING && manner.form == FORM_BARE;
        int32_t end =
            bare ? spell_choice(&compiler->speller, rule, json_str(value)) : add_literal(compiler, rule, value);
        graph_link(compiler->machine, end, FINAL);
    }
}
