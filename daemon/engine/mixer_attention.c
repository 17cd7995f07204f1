/* Attention, and its paged keys and values. A full page never changes, so forks share it. */
#include "engine/mixer.h"

/* A sliding block keeps this many positions before its window, so that a turn whose end was rewritten can be forked. */
enum { WINDOW_SLACK = 2 * PAGE_POSITIONS };

struct pages {
    int first, end; /* the ones that it holds */
    struct piece **pieces;
    struct devmem **addresses; /* the same, for the kernels */
    size_t piece_capacity, address_capacity;
};

static struct slabs *slabs_for(struct state_pool *pool, const struct block *block)
{
    const struct backend *backend = pool->account->ledger->backend;
    return state_pool_slabs(pool, backend->page_bytes(backend, &block->attention.heads));
}

/* The first page that a query at this position looks at. */
static int first_page_for(const struct block *block, int position)
{
    int window = block->attention.window;
    return window ? MAX(position + 1 - window, 0) / PAGE_POSITIONS : 0;
}

static int append(struct pages *pages, struct piece *piece)
{
    if (!piece)
        return -1;
    GROW(pages->pieces, pages->piece_capacity, (size_t)pages->end + 1);
    GROW(pages->addresses, pages->address_capacity, (size_t)pages->end + 1);
    pages->pieces[pages->end] = piece;
    pages->addresses[pages->end++] = piece->at;
    return 0;
}

static void drop_before(struct pages *pages, int page)
{
    while (pages->first < page)
        piece_drop(pages->pieces[pages->first++]);
}

static void free_pages(void *state)
{
    struct pages *pages = state;
    drop_before(pages, pages->end);
    free(pages->pieces);
    free(pages->addresses);
    free(pages);
}

static int reusable(const struct block *block, const void *state, int length)
{
    return first_page_for(block, length) >= ((const struct pages *)state)->first ? length : 0;
}

static int fork_pages(struct state_pool *pool, const struct block *block, const void *state, int length, void **ret,
                      struct err *err)
{
    const struct pages *parent = state;
    struct pages *pages = *ret = xcalloc(1, sizeof *pages);
    pages->first = pages->end = parent->first;
    while (pages->end < length / PAGE_POSITIONS)
        append(pages, piece_share(parent->pieces[pages->end]));
    if (length % PAGE_POSITIONS == 0)
        return 0;

    struct slabs *slabs = slabs_for(pool, block);
    if (append(pages, slabs_take(slabs, err)) < 0)
        return -1;
    int last = pages->end - 1;
    struct backend *backend = pool->account->ledger->backend;
    backend->copy(backend, pages->addresses[last], parent->addresses[last], slabs->piece_bytes);
    return 0;
}

static int reserve(struct state_pool *pool, const struct block *block, void **state, int length, int count,
                   struct err *err)
{
    struct pages *pages = *state = *state ? *state : xcalloc(1, sizeof *pages);
    drop_before(pages, first_page_for(block, length - WINDOW_SLACK));
    while (pages->end < howmany(length + count, PAGE_POSITIONS))
        if (append(pages, slabs_take(slabs_for(pool, block), err)) < 0)
            return -1;
    return 0;
}

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct heads *heads = &block->attention.heads;
    return (struct needs){ (size_t)(heads->queries + heads->keys) * (heads->key_size + heads->value_size) };
}

static void run(struct turn *turn)
{
    const struct pass *pass = turn->pass;
    const struct weights *weights = pass->engine->weights;
    const struct attention *attention = &turn->block->attention;
    struct backend *backend = pass->engine->backend;

    struct span spans[BATCH_MAX_ROWS];
    for (int i = 0; i < pass->feed_count; i++) {
        const struct sequence *sequence = pass->feeds[i].sequence;
        const struct pages *pages = sequence->states[pass->block];
        spans[i] = (struct span){ pass->feeds[i].count, sequence->length, pages->addresses };
    }

    struct project_op in = { turn->input, 3, .scale = 1 };
    const struct linear linears[] = { attention->q, attention->k, attention->v };
    for (int i = 0; i < in.count; i++) {
        in.matrices[i] = weights_matrix(weights, linears[i]);
        in.outs[i] = turn_scratch(turn, in.matrices[i].rows);
    }
    struct matrix out = weights_matrix(weights, attention->out);
    struct devmem *attended = turn_scratch(turn, out.cols);

    struct attend_op attend = {
        .heads = attention->heads,
        .q = in.outs[0],
        .k = in.outs[1],
        .v = in.outs[2],
        .out = attended,
        .spans = spans,
        .span_count = pass->feed_count,
        .q_norm = weights_norm(weights, attention->q_norm),
        .k_norm = weights_norm(weights, attention->k_norm),
        .frequencies = attention->rope.frequencies,
        .rotary = attention->rope.size,
        .rotary_gain = attention->rope.gain,
        .scale = attention->scale,
        .window = attention->window,
    };
    struct project_op back = {
        { attended, pass->rows }, 1, { out }, { turn->input.x }, turn->block->scale, .add = true
    };
    backend->project(backend, &in);
    backend->attend(backend, &attend);
    backend->project(backend, &back);
}

static const struct state_kind paged = { free_pages, reusable, fork_pages, reserve };
const struct mixer_kind mixer_attention = { needs, { run }, &paged };
