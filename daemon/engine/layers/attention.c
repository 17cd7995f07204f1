/* Attention, and its paged keys and values. A full page never changes, so forks share it. */
#include "engine/layers/mixer.h"

/* A sliding block keeps this many positions before its window, so that a turn whose end was rewritten can be forked. */
enum { WINDOW_SLACK = 2 * PAGE_POSITIONS };

struct pages {
    int count;
    int swept;                 /* those before this have been dropped, unless a mark needs them */
    struct piece **pieces;     /* NULL once dropped */
    struct devmem **addresses; /* the same, for the kernels */
    size_t piece_capacity, address_capacity;
};

static struct slabs *slabs_for(const struct memory *memory)
{
    const struct backend *backend = memory_backend(memory);
    return memory_slabs(memory, backend->page_bytes(backend, &memory->block->attention.heads));
}

/* The first page that a query at this position looks at. */
static int first_page_for(const struct block *block, int position)
{
    int window = block->attention.window;
    return window ? MAX(position + 1 - window, 0) / PAGE_POSITIONS : 0;
}

static void append(struct pages *pages, struct piece *piece)
{
    GROW(pages->pieces, pages->piece_capacity, (size_t)pages->count + 1);
    GROW(pages->addresses, pages->address_capacity, (size_t)pages->count + 1);
    pages->pieces[pages->count] = piece;
    pages->addresses[pages->count++] = piece ? piece->at : NULL;
}

static int append_new(struct pages *pages, struct slabs *slabs, struct err *err)
{
    struct piece *piece = slabs_take(slabs, err);
    if (piece)
        append(pages, piece);
    return piece ? 0 : -1;
}

static void free_pages(void *state)
{
    struct pages *pages = state;
    for (int page = 0; page < pages->count; page++)
        piece_drop(pages->pieces[page]);
    free(pages->pieces);
    free(pages->addresses);
    free(pages);
}

static bool can_fork(const struct memory *memory, int length)
{
    const struct pages *pages = *memory->state;
    for (int page = first_page_for(memory->block, length); page < MIN(howmany(length, PAGE_POSITIONS), pages->count);
         page++)
        if (!pages->pieces[page])
            return false;
    return true;
}

static int reusable(const struct memory *memory, int length)
{
    if (can_fork(memory, length))
        return length;
    int best = 0;
    for (const int *mark = memory->sequence->marks; mark < memory->sequence->marks + MARK_COUNT; mark++)
        if (*mark <= length && *mark > best && can_fork(memory, *mark))
            best = *mark;
    return best;
}

static int fork_pages(const struct memory *memory, int length, void **ret, struct err *err)
{
    const struct pages *parent = *memory->state;
    struct pages *pages = *ret = xcalloc(1, sizeof *pages);
    for (int page = 0; page < length / PAGE_POSITIONS; page++)
        append(pages, parent->pieces[page] ? piece_share(parent->pieces[page]) : NULL);
    if (length % PAGE_POSITIONS == 0)
        return 0;

    struct slabs *slabs = slabs_for(memory);
    if (append_new(pages, slabs, err) < 0)
        return -1;
    int last = pages->count - 1;
    struct backend *backend = memory_backend(memory);
    backend->copy(backend, pages->addresses[last], parent->addresses[last], slabs->piece_bytes);
    return 0;
}

static bool is_marked(const struct memory *memory, int page)
{
    for (const int *mark = memory->sequence->marks; mark < memory->sequence->marks + MARK_COUNT; mark++)
        if (page >= first_page_for(memory->block, *mark) && page < howmany(*mark, PAGE_POSITIONS))
            return true;
    return false;
}

static int reserve(const struct memory *memory, int count, struct err *err)
{
    struct pages *pages = *memory->state = *memory->state ?: xcalloc(1, sizeof *pages);
    int length = memory->sequence->length;
    for (; pages->swept < first_page_for(memory->block, length - WINDOW_SLACK); pages->swept++)
        if (!is_marked(memory, pages->swept))
            piece_drop(TAKE(pages->pieces[pages->swept]));
    while (pages->count < howmany(length + count, PAGE_POSITIONS))
        if (append_new(pages, slabs_for(memory), err) < 0)
            return -1;
    return 0;
}

static struct footprint footprint(const struct backend *backend, const struct block *block)
{
    uint64_t page = backend->page_bytes(backend, &block->attention.heads);
    int window = block->attention.window, spanned = howmany(window, PAGE_POSITIONS) + 1;
    if (!window)
        return (struct footprint){ page / PAGE_POSITIONS, page, page };
    int most = (1 + MARK_COUNT) * spanned + (WINDOW_SLACK + BATCH_MAX_ROWS) / PAGE_POSITIONS;
    return (struct footprint){ 0, page * most, page };
}

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct heads *heads = &block->attention.heads;
    return (struct needs){ (size_t)(heads->queries + heads->keys) * (heads->key_size + heads->value_size),
                           spare_bytes(heads->queries * heads->value_size) };
}

/* The work grows with the context, so a step takes only as many of the batch's rows as make a stride, in whole groups.
 * Narrows the turn to those, and returns how many spans they are. */
static int take_rows(struct turn *turn, struct span *spans)
{
    enum { GROUP = 16 };
    struct pass *pass = turn->pass;
    const struct attention *attention = &turn->block->attention;
    uint64_t per_key = (uint64_t)attention->heads.queries * (attention->heads.key_size + attention->heads.value_size);
    int64_t keys_left = (int64_t)(pass->engine->backend->stride / per_key);
    int skipped = pass->rows_done, rows = 0, count = 0;
    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++) {
        const struct pages *pages = feed->sequence->states[pass->block];
        int first = MIN(skipped, feed->count), next = first, length = feed->sequence->length;
        skipped -= first;
        for (; next < feed->count && (keys_left >= 0 || rows % GROUP); next++, rows++)
            keys_left -= MIN(length + next + 1, attention->window ?: INT_MAX);
        if (next > first)
            spans[count++] = (struct span){ next - first, length + first, pages->addresses };
    }
    turn->input.x = devmem_at(turn->input.x, (size_t)pass->rows_done * pass->engine->model->width * sizeof(float));
    turn->input.rows = rows;
    turn->again = pass->rows_done + rows < pass->rows;
    pass->rows_done = turn->again ? pass->rows_done + rows : 0;
    return count;
}

static void run(struct turn *turn)
{
    const struct weights *weights = turn->pass->engine->weights;
    const struct attention *attention = &turn->block->attention;
    struct backend *backend = turn->pass->engine->backend;
    struct span spans[BATCH_MAX_ROWS];
    int span_count = take_rows(turn, spans);

    struct project_op in = { turn->input, 3, .scale = 1 };
    const struct linear linears[] = { attention->q, attention->k, attention->v };
    for (int i = 0; i < in.count; i++) {
        in.matrices[i] = weights_matrix(weights, linears[i]);
        in.outs[i] = turn_scratch(turn, in.matrices[i].rows);
    }
    struct attend_op attend = weights_attend_op(weights, attention);
    attend.q = in.outs[0], attend.k = in.outs[1], attend.v = in.outs[2];
    attend.out = turn_scratch(turn, (size_t)attention->heads.queries * attention->heads.value_size);
    attend.spans = spans;
    attend.span_count = span_count;
    backend->project(backend, &in);
    backend->attend(backend, &attend);
    turn_add(turn, attend.out, attention->out);
}

static const struct state_kind paged = { free_pages, reusable, fork_pages, reserve, footprint };
const struct mixer_kind mixer_attention = { needs, { run }, &paged };
