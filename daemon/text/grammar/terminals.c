#include "text/grammar/terminals.h"

/* Enough to indent ten levels by four. Without a limit, a model that has been refused its next word may pad for ever.
 */
enum { MAX_INDENT = 40 };

static int32_t space_rule(struct graph *machine, int most_indent)
{
    int32_t rule = graph_state(machine);
    graph_link(machine, rule, FINAL);
    graph_link(machine, graph_text(machine, rule, " "), FINAL);
    int32_t at = graph_text(machine, rule, "\n");
    at = graph_either(machine, at, graph_text(machine, at, "\n"));
    for (int i = 0; i < most_indent; i++) {
        int32_t next = graph_text(machine, at, " ");
        graph_add(machine, (struct edge){ at, next, EDGE_RANGE, '\t', '\t' });
        graph_link(machine, at, FINAL);
        at = next;
    }
    graph_link(machine, at, FINAL);
    return rule;
}

void terminals_start(struct terminals *terminals, struct graph *machine)
{
    *terminals = (struct terminals){ machine };
    terminals->space = space_rule(machine, MAX_INDENT);
    terminals->gap = space_rule(machine, 0);
    terminals->comma = graph_state(machine);
    graph_link(machine, terminals_space(terminals, graph_text(machine, terminals->comma, ",")), FINAL);
}

void terminals_done(struct terminals *terminals)
{
    table_done(&terminals->ranges);
    table_done(&terminals->branches);
}

int32_t terminals_space(struct terminals *terminals, int32_t from)
{
    return graph_call(terminals->machine, from, terminals->space);
}

int32_t terminals_choice(struct terminals *terminals, int32_t from, struct str bytes)
{
    for (size_t i = 0; i < bytes.size && budget_spend(terminals->machine->budget, 2); i++) {
        int32_t *next = table_value(&terminals->branches, (int32_t[]){ from, bytes.at[i] }, sizeof(int32_t[2]));
        if (!*next)
            *next = graph_bytes(terminals->machine, from, (struct str){ bytes.at + i, 1 });
        from = *next;
    }
    return from;
}

static void add_range(struct graph *machine, int32_t from, int32_t to, int32_t low, int32_t high)
{
    if (low <= high)
        graph_add(machine, (struct edge){ from, to, EDGE_RANGE, low, high });
}

enum { HEXADECIMAL = -1, CONTINUATION = 0x80 };

/* `base` is HEXADECIMAL, or what UTF-8 adds to this digit. */
static void add_digit(struct graph *machine, int32_t from, int32_t to, int32_t low, int32_t high, int base)
{
    if (base != HEXADECIMAL) {
        add_range(machine, from, to, base + low, base + high);
        return;
    }
    add_range(machine, from, to, '0' + low, '0' + MIN(high, 9));
    add_range(machine, from, to, 'a' + MAX(low - 10, 0), 'a' + high - 10);
    add_range(machine, from, to, 'A' + MAX(low - 10, 0), 'A' + high - 10);
}

/* The numbers from `low` to `high`, as digits of which the first has `shift` bits after it. First digits that any
 * others may follow share an edge, so there are at most three. */
static void add_digits(struct graph *machine, int32_t from, int32_t to, int32_t low, int32_t high, int shift, int base)
{
    int32_t rest = (1 << shift) - 1;
    for (int32_t end; low <= high; low = end + 1) {
        bool whole = (low & rest) == 0 && (low | rest) <= high;
        end = whole ? ((high + 1) & ~rest) - 1 : MIN(low | rest, high);
        int32_t next = shift ? graph_state(machine) : to;
        add_digit(machine, from, next, low >> shift, end >> shift, base);
        if (shift && base == HEXADECIMAL)
            add_digits(machine, next, to, low & rest, end & rest, shift - 4, HEXADECIMAL);
        else if (shift)
            add_digits(machine, next, to, low & rest, end & rest, shift - 6, CONTINUATION);
    }
}

static void add_utf8(struct graph *machine, int32_t rule, int32_t low, int32_t high)
{
    static const struct {
        int32_t low, high, base;
    } lengths[] = { { 0, 0x7f, 0 }, { 0x80, 0x7ff, 0xc0 }, { 0x800, 0xffff, 0xe0 }, { 0x10000, LAST_CHARACTER, 0xf0 } };
    for (int i = 0; i < (int)COUNT(lengths); i++)
        add_digits(machine, rule, FINAL, MAX(low, lengths[i].low), MIN(high, lengths[i].high), 6 * i, lengths[i].base);
}

static void add_escapes(struct graph *machine, int32_t rule, int32_t low, int32_t high)
{
    static const char plain[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    int32_t escape = graph_text(machine, rule, "\\");
    for (size_t i = 0; plain[i]; i++)
        if (low <= plain[i] && plain[i] <= high)
            add_range(machine, escape, FINAL, letters[i], letters[i]);
    if (low >= ' ' && high <= '~') /* nobody writes a date in codes */
        return;
    int32_t code = graph_text(machine, escape, "u");
    add_digits(machine, code, FINAL, low, MIN(high, 0xffff), 12, HEXADECIMAL);
    if (low <= 0x10000 && high == LAST_CHARACTER) {
        int32_t half = graph_state(machine);
        add_digits(machine, code, half, 0xd800, 0xdbff, 12, HEXADECIMAL);
        add_digits(machine, graph_text(machine, half, "\\u"), FINAL, 0xdc00, 0xdfff, 12, HEXADECIMAL);
    }
}

static int32_t character_rule(struct terminals *terminals, int32_t low, int32_t high, bool quoted)
{
    struct graph *machine = terminals->machine;
    int32_t *rule = table_value(&terminals->ranges, (int32_t[]){ low, high, quoted }, sizeof(int32_t[3]));
    if (*rule)
        return *rule;
    *rule = graph_state(machine);
    if (quoted) {
        add_utf8(machine, *rule, MAX(low, ' '), MIN(high, '"' - 1));
        add_utf8(machine, *rule, MAX(low, '"' + 1), MIN(high, '\\' - 1));
        add_escapes(machine, *rule, low, high);
    }
    add_utf8(machine, *rule, quoted ? MAX(low, '\\' + 1) : low, high);
    return *rule;
}

int32_t terminals_language(struct terminals *terminals, const struct graph *language, int32_t max, bool quoted)
{
    struct graph *machine = terminals->machine;
    int32_t rule = graph_state(machine), offset = machine->states;
    if (language->costs[START] == UNREACHABLE || language->costs[START] > max)
        return rule;
    for (int32_t i = 0; i < language->states; i++)
        graph_state(machine);
    for (size_t i = 0; i < language->count && budget_spend(machine->budget, 2); i++) {
        const struct edge *edge = &language->edges[i];
        struct edge spelt = { edge->from + offset, edge->to + offset, EDGE_EMPTY };
        if (edge->kind == EDGE_RANGE) {
            /* A character may come only if the shortest ending still fits after it. */
            spelt.kind = EDGE_CALL;
            spelt.low = character_rule(terminals, edge->low, edge->high, quoted);
            spelt.high = max == NO_LIMIT ? UNCOUNTED : MAX(max - language->costs[edge->to], 0);
        }
        graph_add(machine, spelt);
    }
    const char *quote = quoted ? "\"" : "";
    graph_link(machine, graph_text(machine, rule, quote), START + offset);
    graph_link(machine, graph_text(machine, FINAL + offset, quote), FINAL);
    return rule;
}
