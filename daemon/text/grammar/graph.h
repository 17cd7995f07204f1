/* graph.h: states and the edges between them. A graph is either a language, whose ranges are of characters, or a
 * machine, whose ranges are of bytes and whose rules call each other. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>

enum { GRAPH_MAX_EDGES = 500 * 1000, COMPILE_MAX_STEPS = 20 * 1000 * 1000 };

/* Limits the work of compiling one grammar. After the first fault, all that is built is left empty. */
struct compile_budget {
    size_t spent;
    const atomic_bool *cancelled; /* may be NULL */
    struct err fault;
    struct err narrowed; /* the first reason why valid values were left out of the grammar */
};

/* Records that the grammar is too large. */
void budget_give_up(struct compile_budget *budget);

/* Charges some steps, each worth tens of nanoseconds. Returns whether to go on. */
bool budget_spend(struct compile_budget *budget, size_t steps);

enum edge_kind {
    EDGE_EMPTY,
    EDGE_RANGE, /* consumes one byte or character from `low` to `high` */
    EDGE_TOKEN, /* consumes the special token `low` */
    EDGE_CALL,  /* runs the rule that begins at `low`. Unless `high` is UNCOUNTED, it is open only while fewer than so
                 * many counted calls have been made in this run of its own rule */
    EDGE_NEST,  /* an EDGE_CALL that also enters an array or an object */
    /* These four consume nothing. They keep each property of an object to one appearance: see properties.h. */
    EDGE_NEEDS,       /* leads on only if the state `low` can be finished from. It counts in the costs alone */
    EDGE_IF_ANY,      /* is open while one of the properties from `low` to `high` may come */
    EDGE_IF_COMPLETE, /* is open once the required ones among those properties have come */
    EDGE_MARK,        /* notes that the property `low` has come, in this run of its rule */
    EDGE_IF_DISTINCT, /* is open if the string that has just ended is new in its array: see distinct.h */
    EDGE_AT_START,    /* these two anchors exist only while a pattern is being parsed */
    EDGE_AT_END,
};

/* Every rule ends at FINAL, which no edge leaves. */
enum { FINAL, START };
enum { UNCOUNTED = -1, UNREACHABLE = INT32_MAX };

struct edge {
    int32_t from, to;
    enum edge_kind kind;
    int32_t low, high;
};

struct graph {
    struct compile_budget *budget;
    struct edge *edges;
    size_t count, capacity;
    int32_t states;

    /* These are indexed by state, and are set by graph_seal(). */
    int32_t *firsts; /* where the state's edges begin */
    int32_t *costs;  /* the least length or nesting that it takes to reach FINAL, or UNREACHABLE */
};

#define AUTO_GRAPH __attribute__((cleanup(graph_done)))
// NOLINTBEGIN(bugprone-macro-parentheses): `edge` is declared here
#define EACH_EDGE(edge, graph, state)                                                   \
    for (const struct edge *edge = (graph)->edges + (graph)->firsts[state],             \
                           *edge##_end = (graph)->edges + (graph)->firsts[(state) + 1]; \
         edge < edge##_end; edge++)
// NOLINTEND(bugprone-macro-parentheses)

struct graph graph_new(struct compile_budget *budget);
void graph_done(struct graph *graph);

int32_t graph_state(struct graph *graph);
void graph_add(struct graph *graph, struct edge edge);
void graph_link(struct graph *graph, int32_t from, int32_t to);

/* Each of these goes on from a state to a new one, which it returns. */
int32_t graph_then(struct graph *graph, int32_t from, enum edge_kind kind, int32_t low, int32_t high);
int32_t graph_call(struct graph *graph, int32_t from, int32_t rule);
int32_t graph_bytes(struct graph *graph, int32_t from, struct str bytes);
int32_t graph_text(struct graph *graph, int32_t from, const char *text);

/* Goes on through a copy of another graph, which has no calls. */
int32_t graph_embed(struct graph *graph, int32_t from, const struct graph *other);

/* Returns a state in which the paths from two states meet. */
int32_t graph_either(struct graph *graph, int32_t one, int32_t other);

enum measure { BY_LENGTH, BY_NESTING };

/* Finds the costs, and drops the edges that cannot lead to FINAL. No more may be added. */
void graph_seal(struct graph *graph, enum measure measure);

/* Lowers `*high` and raises `*low`, until all between them are inside the edge's range or outside it as `point` is.
 * Returns whether that is inside. */
static inline bool edge_narrow(const struct edge *edge, int32_t point, int32_t *low, int32_t *high)
{
    if (point < edge->low) {
        *high = MIN(*high, edge->low - 1);
    } else if (point > edge->high) {
        *low = MAX(*low, edge->high + 1);
    } else {
        *low = MAX(*low, edge->low);
        *high = MIN(*high, edge->high);
        return true;
    }
    return false;
}
