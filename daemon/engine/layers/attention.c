/* Attention, and its paged keys and values. A full page never changes, so forks share it. */
#include "engine/layers/mixer.h"

/* A sliding block keeps this many positions before its window, so that a turn whose end was rewritten can be forked. */
enum { WINDOW_SLACK = 2 * PAGE_POSITIONS };

struct kv_cache {
    int count;
    int swept;                 /* those before this have been dropped, unless a mark needs them */
    struct page **pages;       /* NULL once dropped */
    struct devmem **addresses; /* the same, for the kernels */
    size_t page_capacity, address_capacity;
};

static struct slabs *slabs_for(const struct layer_state *layer)
{
    const struct backend *backend = layer_state_backend(layer);
    return layer_state_slabs(layer, backend->page_bytes(backend, &layer->block->attention.heads));
}

/* The first page that a query at this position looks at. */
static int first_page_for(const struct block *block, int position)
{
    int window = block->attention.window;
    return window ? MAX(position + 1 - window, 0) / PAGE_POSITIONS : 0;
}

static void append(struct kv_cache *kv, struct page *page)
{
    GROW(kv->pages, kv->page_capacity, (size_t)kv->count + 1);
    GROW(kv->addresses, kv->address_capacity, (size_t)kv->count + 1);
    kv->pages[kv->count] = page;
    kv->addresses[kv->count++] = page ? page->at : NULL;
}

static int append_new(struct kv_cache *kv, struct slabs *slabs, struct err *err)
{
    struct page *page = slabs_take(slabs, err);
    if (page)
        append(kv, page);
    return page ? 0 : -1;
}

static void free_pages(void *state)
{
    struct kv_cache *kv = state;
    for (int index = 0; index < kv->count; index++)
        page_unref(kv->pages[index]);
    free(kv->pages);
    free(kv->addresses);
    free(kv);
}

static bool can_fork(const struct layer_state *layer, int length)
{
    const struct kv_cache *kv = *layer->state;
    for (int index = first_page_for(layer->block, length); index < MIN(howmany(length, PAGE_POSITIONS), kv->count);
         index++)
        if (!kv->pages[index])
            return false;
    return true;
}

static int reusable(const struct layer_state *layer, int length)
{
    if (can_fork(layer, length))
        return length;
    int best = 0;
    for (const int *position = layer->sequence->snapshot_positions;
         position < layer->sequence->snapshot_positions + SNAPSHOT_COUNT; position++)
        if (*position <= length && *position > best && can_fork(layer, *position))
            best = *position;
    return best;
}

static int fork_pages(const struct layer_state *layer, int length, void **ret, struct err *err)
{
    const struct kv_cache *parent = *layer->state;
    struct kv_cache *kv = *ret = xcalloc(1, sizeof *kv);
    for (int index = 0; index < length / PAGE_POSITIONS; index++)
        append(kv, parent->pages[index] ? page_ref(parent->pages[index]) : NULL);
    if (length % PAGE_POSITIONS == 0)
        return 0;

    struct slabs *slabs = slabs_for(layer);
    if (append_new(kv, slabs, err) < 0)
        return -1;
    int last = kv->count - 1;
    struct backend *backend = layer_state_backend(layer);
    backend->copy(backend, kv->addresses[last], parent->addresses[last], slabs->page_bytes);
    return 0;
}

static bool is_in_snapshot(const struct layer_state *layer, int index)
{
    for (const int *position = layer->sequence->snapshot_positions;
         position < layer->sequence->snapshot_positions + SNAPSHOT_COUNT; position++)
        if (index >= first_page_for(layer->block, *position) && index < howmany(*position, PAGE_POSITIONS))
            return true;
    return false;
}

static int reserve(const struct layer_state *layer, int count, struct err *err)
{
    struct kv_cache *kv = *layer->state = *layer->state ?: xcalloc(1, sizeof *kv);
    int length = layer->sequence->length;
    for (; kv->swept < first_page_for(layer->block, length - WINDOW_SLACK); kv->swept++)
        if (!is_in_snapshot(layer, kv->swept))
            page_unref(TAKE(kv->pages[kv->swept]));
    while (kv->count < howmany(length + count, PAGE_POSITIONS))
        if (append_new(kv, slabs_for(layer), err) < 0)
            return -1;
    return 0;
}

static struct footprint footprint(const struct backend *backend, const struct block *block)
{
    uint64_t index = backend->page_bytes(backend, &block->attention.heads);
    int window = block->attention.window, spanned = howmany(window, PAGE_POSITIONS) + 1;
    if (!window)
        return (struct footprint){ index / PAGE_POSITIONS, index, index };
    int max = (1 + SNAPSHOT_COUNT) * spanned + (WINDOW_SLACK + BATCH_MAX_ROWS) / PAGE_POSITIONS;
    return (struct footprint){ 0, index * max, index };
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
static int take_rows(struct layer_ctx *ctx, struct span *spans)
{
    enum { GROUP = 16 };
    struct pass *pass = ctx->pass;
    const struct attention *attention = &ctx->block->attention;
    uint64_t per_key = (uint64_t)attention->heads.queries * (attention->heads.key_size + attention->heads.value_size);
    int64_t keys_left = (int64_t)(pass->engine->backend->stride / per_key);
    int skipped = pass->rows_done, rows = 0, count = 0;
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count; entry++) {
        const struct kv_cache *kv = entry->sequence->states[pass->block];
        int first = MIN(skipped, entry->count), next = first, length = entry->sequence->length;
        skipped -= first;
        for (; next < entry->count && (keys_left >= 0 || rows % GROUP); next++, rows++)
            keys_left -= MIN(length + next + 1, attention->window ?: INT_MAX);
        if (next > first)
            spans[count++] = (struct span){ next - first, length + first, kv->addresses };
    }
    ctx->input.x = devmem_at(ctx->input.x, (size_t)pass->rows_done * pass->engine->model->width * sizeof(float));
    ctx->input.rows = rows;
    ctx->again = pass->rows_done + rows < pass->rows;
    pass->rows_done = ctx->again ? pass->rows_done + rows : 0;
    return count;
}

static void run(struct layer_ctx *ctx)
{
    const struct weights *weights = ctx->pass->engine->weights;
    const struct attention *attention = &ctx->block->attention;
    struct backend *backend = ctx->pass->engine->backend;
    struct span spans[BATCH_MAX_ROWS];
    int span_count = take_rows(ctx, spans);

    struct project_op in = { ctx->input, 3, .scale = 1 };
    const struct linear linears[] = { attention->q, attention->k, attention->v };
    for (int i = 0; i < in.count; i++) {
        in.matrices[i] = weights_matrix(weights, linears[i]);
        in.outs[i] = layer_scratch(ctx, in.matrices[i].rows);
    }
    struct attend_op attend = weights_attend_op(weights, attention);
    attend.q = in.outs[0], attend.k = in.outs[1], attend.v = in.outs[2];
    attend.out = layer_scratch(ctx, (size_t)attention->heads.queries * attention->heads.value_size);
    attend.spans = spans;
    attend.span_count = span_count;
    backend->project(backend, &in);
    backend->attend(backend, &attend);
    layer_add(ctx, attend.out, attention->out);
}

static const struct state_kind paged = { free_pages, reusable, fork_pages, reserve, footprint };
const struct mixer_kind mixer_attention = { needs, { run }, &paged };
