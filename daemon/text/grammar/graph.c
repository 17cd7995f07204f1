#include "text/grammar/graph.h"

#include "proto/util/mem.h"

void budget_give_up(struct compile_budget *budget)
{
    err_write_first(&budget->fault, ERR_UNSUPPORTED,
                    "it is too large to enforce; use fewer alternatives, shorter patterns or lower minimums");
}

bool budget_spend(struct compile_budget *budget, size_t steps)
{
    if ((budget->spent += steps) > COMPILE_MAX_STEPS)
        budget_give_up(budget);
    if (budget->cancelled && *budget->cancelled)
        err_write_first(&budget->fault, ERR_CANCELLED, "the request was cancelled");
    return !budget->fault.code;
}

struct graph graph_new(struct compile_budget *budget)
{
    struct graph graph = { budget, .states = START + 1 };
    GROW(graph.edges, graph.capacity, 1);
    return graph;
}

void graph_done(struct graph *graph)
{
    free(graph->edges);
    free(graph->firsts);
    free(graph->costs);
    *graph = (struct graph){ 0 };
}

int32_t graph_state(struct graph *graph)
{
    if (graph->states == GRAPH_MAX_EDGES)
        budget_give_up(graph->budget);
    return budget_spend(graph->budget, 1) ? graph->states++ : START;
}

void graph_add(struct graph *graph, struct edge edge)
{
    if (graph->count == GRAPH_MAX_EDGES)
        budget_give_up(graph->budget);
    if (!budget_spend(graph->budget, 2))
        return;
    GROW(graph->edges, graph->capacity, graph->count + 1);
    graph->edges[graph->count++] = edge;
}

void graph_link(struct graph *graph, int32_t from, int32_t to)
{
    graph_add(graph, (struct edge){ from, to, EDGE_EMPTY });
}

int32_t graph_then(struct graph *graph, int32_t from, enum edge_kind kind, int32_t low, int32_t high)
{
    int32_t to = graph_state(graph);
    graph_add(graph, (struct edge){ from, to, kind, low, high });
    return to;
}

int32_t graph_call(struct graph *graph, int32_t from, int32_t rule)
{
    return graph_then(graph, from, EDGE_CALL, rule, UNCOUNTED);
}

int32_t graph_bytes(struct graph *graph, int32_t from, struct str bytes)
{
    for (size_t i = 0; i < bytes.size && !graph->budget->fault.code; i++)
        from = graph_then(graph, from, EDGE_RANGE, (uint8_t)bytes.at[i], (uint8_t)bytes.at[i]);
    return from;
}

int32_t graph_text(struct graph *graph, int32_t from, const char *text)
{
    return graph_bytes(graph, from, str_of(text));
}

int32_t graph_embed(struct graph *graph, int32_t from, const struct graph *other)
{
    int32_t offset = graph->states;
    for (int32_t i = 0; i < other->states; i++)
        graph_state(graph);
    for (const struct edge *edge = other->edges; edge < other->edges + other->count; edge++)
        graph_add(graph, (struct edge){ edge->from + offset, edge->to + offset, edge->kind, edge->low, edge->high });
    graph_link(graph, from, START + offset);
    return graph_then(graph, FINAL + offset, EDGE_EMPTY, 0, 0);
}

int32_t graph_either(struct graph *graph, int32_t one, int32_t other)
{
    int32_t to = graph_then(graph, one, EDGE_EMPTY, 0, 0);
    graph_link(graph, other, to);
    return to;
}

/* Whether the edge's cost depends on that of the state `low`. */
static bool has_rule(const struct edge *edge)
{
    return edge->kind == EDGE_CALL || edge->kind == EDGE_NEST || edge->kind == EDGE_NEEDS;
}

static int32_t cost_through(const struct graph *graph, const struct edge *edge, enum measure measure)
{
    int32_t after = graph->costs[edge->to], inside = has_rule(edge) ? graph->costs[edge->low] : 0;
    if (after == UNREACHABLE || inside == UNREACHABLE)
        return UNREACHABLE;
    return measure == BY_LENGTH ? after + (edge->kind == EDGE_RANGE) : MAX(after, inside + (edge->kind == EDGE_NEST));
}

/* Works back from FINAL: when a state's cost falls, each edge that depends on it is looked at again. */
static void find_costs(struct graph *graph, enum measure measure)
{
    /* A list for each state. Item 2i + 2 is edge i by its end, and the next by its rule. */
    AUTO_FREE int32_t *heads = xcalloc(graph->states, sizeof *heads);
    AUTO_FREE int32_t *nexts = xcalloc(2 * graph->count + 2, sizeof *nexts);
    for (int32_t item = 2; item < 2 * (int32_t)graph->count + 2; item++) {
        const struct edge *edge = &graph->edges[item / 2 - 1];
        if (item % 2 && !has_rule(edge))
            continue;
        int32_t *head = &heads[item % 2 ? edge->low : edge->to];
        nexts[item] = *head;
        *head = item;
    }

    AUTO_FREE int32_t *ring = xcalloc(graph->states, sizeof *ring);
    AUTO_FREE bool *waiting = xcalloc(graph->states, sizeof *waiting);
    graph->costs[ring[0] = FINAL] = 0;
    for (size_t first = 0, end = 1; first < end; first++) {
        int32_t state = ring[first % graph->states];
        waiting[state] = false;
        for (int32_t item = heads[state]; item && budget_spend(graph->budget, 1); item = nexts[item]) {
            const struct edge *edge = &graph->edges[item / 2 - 1];
            int32_t cost = cost_through(graph, edge, measure);
            if (cost >= graph->costs[edge->from])
                continue;
            graph->costs[edge->from] = cost;
            if (!waiting[edge->from])
                ring[end++ % graph->states] = edge->from;
            waiting[edge->from] = true;
        }
    }
}

void graph_seal(struct graph *graph, enum measure measure)
{
    graph->costs = xcalloc(graph->states, sizeof *graph->costs);
    for (int32_t state = 0; state < graph->states; state++)
        graph->costs[state] = UNREACHABLE;
    find_costs(graph, measure);

    /* A counting sort, in which each state's end becomes its beginning. */
    int32_t *firsts = graph->firsts = xcalloc(graph->states + 1, sizeof *firsts);
    for (size_t i = 0; i < graph->count; i++)
        firsts[graph->edges[i].from] += cost_through(graph, &graph->edges[i], measure) != UNREACHABLE;
    for (int32_t state = 0; state < graph->states; state++)
        firsts[state + 1] += firsts[state];
    struct edge *sorted = xcalloc(firsts[graph->states] + 1, sizeof *sorted);
    for (size_t i = graph->count; i-- > 0;)
        if (cost_through(graph, &graph->edges[i], measure) != UNREACHABLE)
            sorted[--firsts[graph->edges[i].from]] = graph->edges[i];
    free(graph->edges);
    graph->edges = sorted;
    graph->count = graph->capacity = firsts[graph->states];
}
