#include "text/grammar/language.h"

#include "proto/util/mem.h"
#include "text/grammar/table.h"
#include "text/unicode.h"

void language_add_range(struct graph *language, int32_t from, int32_t to, int32_t low, int32_t high)
{
    if (low <= MIN(high, 0xd7ff))
        graph_add(language, (struct edge){ from, to, EDGE_RANGE, low, MIN(high, 0xd7ff) });
    if (MAX(low, 0xe000) <= high)
        graph_add(language, (struct edge){ from, to, EDGE_RANGE, MAX(low, 0xe000), high });
}

void language_add_text(struct graph *language, struct str text)
{
    int32_t state = START;
    for (size_t at = 0; at < text.size && !language->budget->fault.code;) {
        int32_t character = unicode_next(text, &at);
        state = graph_then(language, state, EDGE_RANGE, character, character);
    }
    graph_link(language, state, FINAL);
}

struct graph language_of_length(struct compile_budget *budget, int32_t min)
{
    struct graph language = graph_new(budget);
    int32_t state = START;
    for (int32_t i = 0; i < min && !budget->fault.code; i++) {
        int32_t next = graph_state(&language);
        language_add_range(&language, state, next, 0, LAST_CHARACTER);
        state = next;
    }
    language_add_range(&language, state, state, 0, LAST_CHARACTER);
    graph_link(&language, state, FINAL);
    graph_seal(&language, BY_LENGTH);
    return language;
}

struct graph language_copy(const struct graph *language)
{
    struct graph copy = graph_new(language->budget);
    while (copy.states < language->states && !copy.budget->fault.code)
        graph_state(&copy);
    for (size_t i = 0; i < language->count; i++)
        graph_add(&copy, language->edges[i]);
    graph_seal(&copy, BY_LENGTH);
    return copy;
}

/* Follows every way through a language at once, as numbered sets of its states. The first is that of START. */
struct subsets {
    const struct graph *language;
    struct table sets;
    int32_t *found; /* the set being made */
    size_t count;
    bool *is_found;
};

#define AUTO_SUBSETS __attribute__((cleanup(subsets_done)))

static void subsets_done(struct subsets *subsets)
{
    table_done(&subsets->sets);
    free(subsets->found);
    free(subsets->is_found);
}

static void find(struct subsets *subsets, int32_t state)
{
    if (!subsets->is_found[state])
        subsets->found[subsets->count++] = state;
    subsets->is_found[state] = true;
}

static int ascending(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static int32_t close_set(struct subsets *subsets)
{
    const struct graph *language = subsets->language;
    for (size_t i = 0; i < subsets->count; i++)
        EACH_EDGE (edge, language, subsets->found[i])
            if (budget_spend(language->budget, 1) && edge->kind == EDGE_EMPTY)
                find(subsets, edge->to);
    size_t count = subsets->count;
    subsets->count = 0;
    for (size_t i = 0; i < count; i++)
        subsets->is_found[subsets->found[i]] = false;
    budget_spend(language->budget, 2 + 2 * count);
    qsort(subsets->found, count, sizeof *subsets->found, ascending);
    return table_add(&subsets->sets, subsets->found, count * sizeof *subsets->found);
}

static struct subsets subsets_of(const struct graph *language)
{
    struct subsets subsets = { language, .found = xcalloc(language->states, sizeof *subsets.found),
                               .is_found = xcalloc(language->states, sizeof *subsets.is_found) };
    budget_spend(language->budget, 8 + language->states / 64);
    find(&subsets, START);
    close_set(&subsets);
    return subsets;
}

/* The set after a character. Lowers `*last` until all characters up to it give the same. */
static int32_t advance(struct subsets *subsets, int32_t set, int32_t character, int32_t *last)
{
    const struct graph *language = subsets->language;
    struct numbers states = table_numbers(&subsets->sets, set);
    for (size_t i = 0; i < states.count; i++)
        EACH_EDGE (edge, language, states.at[i])
            if (budget_spend(language->budget, 1) && edge->kind == EDGE_RANGE &&
                edge_narrow(edge, character, &(int32_t){ 0 }, last))
                find(subsets, edge->to);
    return close_set(subsets);
}

static bool is_whole(const struct subsets *subsets, int32_t set)
{
    struct numbers states = table_numbers(&subsets->sets, set);
    return states.count > 0 && states.at[0] == FINAL;
}

bool language_has(const struct graph *language, struct str text)
{
    AUTO_SUBSETS struct subsets subsets = subsets_of(language);
    int32_t set = 0;
    for (size_t at = 0; at < text.size && !language->budget->fault.code;)
        set = advance(&subsets, set, unicode_next(text, &at), &(int32_t){ 0 });
    return is_whole(&subsets, set);
}

bool language_has_within(const struct graph *language, struct str text, int32_t max)
{
    int64_t length = 0;
    for (size_t i = 0; i < text.size; i++)
        length += (text.at[i] & 0xc0) != 0x80;
    return budget_spend(language->budget, text.size) && str_is_utf8(text) && length <= max &&
           language_has(language, text);
}

/* A state of a product stands for one of the first language's and a set of the other's. */
static int32_t state_for(struct graph *product, struct table *pairs, int32_t state, int32_t set)
{
    int32_t *known = table_value(pairs, (int32_t[]){ state, set }, sizeof(int32_t[2]));
    if (!*known)
        *known = pairs->count == 1 ? START : graph_state(product);
    return *known;
}

static void combine(struct graph *language, const struct graph *other, bool wanted)
{
    AUTO_SUBSETS struct subsets subsets = subsets_of(other);
    AUTO_TABLE struct table pairs = { 0 };
    struct graph product = graph_new(language->budget);
    state_for(&product, &pairs, START, 0);
    for (size_t i = 0; i < pairs.count && budget_spend(product.budget, 2); i++) {
        int32_t state = table_numbers(&pairs, i).at[0], set = table_numbers(&pairs, i).at[1];
        int32_t from = pairs.entries[i].value;
        if (state == FINAL && is_whole(&subsets, set) == wanted)
            graph_link(&product, from, FINAL);
        EACH_EDGE (edge, language, state) {
            if (edge->kind == EDGE_EMPTY)
                graph_link(&product, from, state_for(&product, &pairs, edge->to, set));
            for (int32_t low = edge->low, high; edge->kind == EDGE_RANGE && low <= edge->high; low = high + 1) {
                high = edge->high;
                int32_t next = advance(&subsets, set, low, &high);
                if (!wanted || table_numbers(&subsets.sets, next).count > 0)
                    language_add_range(&product, from, state_for(&product, &pairs, edge->to, next), low, high);
                if (product.budget->fault.code)
                    break;
            }
        }
    }
    graph_seal(&product, BY_LENGTH);
    graph_done(language);
    *language = product;
}

void language_keep(struct graph *language, const struct graph *other)
{
    combine(language, other, true);
}

void language_remove(struct graph *language, const struct graph *other)
{
    combine(language, other, false);
}

bool language_is_open_ended(const struct graph *language)
{
    AUTO_GRAPH struct graph starts = graph_new(language->budget);
    AUTO_GRAPH struct graph longest = language_copy(language);
    while (starts.states < language->states && !starts.budget->fault.code)
        graph_state(&starts);
    for (const struct edge *edge = language->edges; edge < language->edges + language->count; edge++) {
        if (edge->to != FINAL)
            graph_add(&starts, *edge);
        if (edge->kind == EDGE_RANGE)
            graph_link(&starts, edge->from, FINAL);
    }
    graph_seal(&starts, BY_LENGTH);
    language_remove(&longest, &starts);
    return language_is_empty(&longest);
}
