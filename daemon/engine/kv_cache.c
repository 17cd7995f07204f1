#include "engine/kv_cache.h"

/* A sliding block keeps this many positions before its window, so that a turn whose end was rewritten can be forked. */
enum { WINDOW_SLACK = 2 * PAGE_POSITIONS };

struct kv_cache {
    int count;
    int swept;                 /* pages before this have been dropped, unless a snapshot needs them */
    struct page **pages;       /* a dropped page is NULL */
    struct devmem **addresses; /* the same pages, as the kernels take them */
    size_t page_capacity, address_capacity;
};

/* The first page that a query at this position looks at. */
static int first_page_for(const struct layer_state *layer, int position)
{
    int window = layer->shape.window;
    return window ? MAX(position + 1 - window, 0) / PAGE_POSITIONS : 0;
}

static void append(struct kv_cache *kv, struct page *page)
{
    GROW(kv->pages, kv->page_capacity, (size_t)kv->count + 1);
    GROW(kv->addresses, kv->address_capacity, (size_t)kv->count + 1);
    kv->pages[kv->count] = page;
    kv->addresses[kv->count++] = page ? page->at : NULL;
}

static int append_new(struct kv_cache *kv, const struct layer_state *layer, struct err *err)
{
    struct page *page = layer_state_take_page(layer, err);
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
    for (int index = first_page_for(layer, length); index < MIN(howmany(length, PAGE_POSITIONS), kv->count); index++)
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

    if (append_new(kv, layer, err) < 0)
        return -1;
    layer_state_copy_page(layer, kv->pages[kv->count - 1], parent->pages[kv->count - 1]);
    return 0;
}

static bool is_in_snapshot(const struct layer_state *layer, int index)
{
    for (const int *position = layer->sequence->snapshot_positions;
         position < layer->sequence->snapshot_positions + SNAPSHOT_COUNT; position++)
        if (index >= first_page_for(layer, *position) && index < howmany(*position, PAGE_POSITIONS))
            return true;
    return false;
}

static void sweep(struct kv_cache *kv, const struct layer_state *layer)
{
    for (; kv->swept < first_page_for(layer, layer->sequence->length - WINDOW_SLACK); kv->swept++)
        if (!is_in_snapshot(layer, kv->swept))
            page_unref(TAKE(kv->pages[kv->swept]));
}

static void trim(const struct layer_state *layer)
{
    struct kv_cache *kv = *layer->state;
    kv->swept = 0;
    sweep(kv, layer);
}

static int reserve(const struct layer_state *layer, int count, struct err *err)
{
    struct kv_cache *kv = *layer->state = *layer->state ?: xcalloc(1, sizeof *kv);
    int length = layer->sequence->length;
    sweep(kv, layer);
    while (kv->count < howmany(length + count, PAGE_POSITIONS))
        if (append_new(kv, layer, err) < 0)
            return -1;
    return 0;
}

static void unreserve(const struct layer_state *layer)
{
    struct kv_cache *kv = *layer->state;
    while (kv->count > howmany(layer->sequence->length, PAGE_POSITIONS))
        page_unref(kv->pages[--kv->count]);
    sweep(kv, layer);
}

static struct page_range part_pages(const struct layer_state *layer, struct sequence_part part)
{
    int full = part.end / PAGE_POSITIONS;
    if (!part.snapshot)
        return (struct page_range){ layer->shape.window ? full : full - 1, full };
    return (struct page_range){ layer->shape.window ? first_page_for(layer, part.end) : full,
                                howmany(part.end, PAGE_POSITIONS) };
}

static struct page *get_page(const struct layer_state *layer, UNUSED int length, int index)
{
    const struct kv_cache *kv = *layer->state;
    return kv->pages[index];
}

static void set_page(const struct layer_state *layer, int index, struct page *page)
{
    struct kv_cache *kv = *layer->state = *layer->state ?: xcalloc(1, sizeof *kv);
    while (kv->count <= index)
        append(kv, NULL);
    page_unref(kv->pages[index]);
    kv->pages[index] = page;
    kv->addresses[index] = page->at;
}

static struct footprint footprint(struct state_shape shape)
{
    uint64_t page = shape.page_bytes, row = page / PAGE_POSITIONS;
    if (!shape.window)
        return (struct footprint){ .per_token = row, .per_sequence = page, .per_row = row, .page = page };
    int per_window = howmany(shape.window, PAGE_POSITIONS) + 1;
    int max_pages = (1 + SNAPSHOT_SPARE) * per_window + (WINDOW_SLACK + BATCH_MAX_ROWS) / PAGE_POSITIONS;
    return (struct footprint){
        .per_sequence = page * max_pages, .snapshots = page * SNAPSHOT_SPARE * per_window, .per_row = row, .page = page
    };
}

/* A sliding block holds most while it reads the prompt's last batch, or the full one before that. */
static size_t most_pages(struct state_shape shape, size_t tokens)
{
    size_t most = 0, kept = shape.window ? (size_t)shape.window + WINDOW_SLACK - 1 : tokens;
    size_t last = tokens ? (tokens - 1) / BATCH_MAX_ROWS * BATCH_MAX_ROWS : 0;
    for (size_t start = last - MIN(last, BATCH_MAX_ROWS); start <= last; start += BATCH_MAX_ROWS)
        most = MAX(most, howmany(MIN(start + BATCH_MAX_ROWS, tokens), PAGE_POSITIONS) -
                             (start - MIN(start, kept)) / PAGE_POSITIONS);
    return most;
}

struct devmem *const *kv_cache_pages(const struct kv_cache *kv)
{
    return kv->addresses;
}

const struct state_kind kv_cache_kind = {
    .free = free_pages,
    .reusable = reusable,
    .fork = fork_pages,
    .reserve = reserve,
    .trim = trim,
    .unreserve = unreserve,
    .part_pages = part_pages,
    .get_page = get_page,
    .set_page = set_page,
    .footprint = footprint,
    .most_pages = most_pages,
};
