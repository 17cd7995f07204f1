#include "engine/layers/mixer.h"

struct state_pool {
    const struct model *model;
    struct account *account;
    struct account *host; /* for the first `cpu_blocks` blocks */
    int cpu_blocks;
    struct slabs slabs[]; /* one for each account and page size in use, and then zeroed ones */
};

struct state_pool *state_pool_new(const struct model *model, struct account *account)
{
    struct state_pool *pool = xcalloc(1, sizeof *pool + model->block_count * sizeof *pool->slabs);
    pool->model = model;
    pool->account = account;
    return pool;
}

void state_pool_free(struct state_pool *pool)
{
    free(pool);
}

void state_pool_split(struct state_pool *pool, struct layer_range cpu_part, struct account *host)
{
    memset(pool->slabs, 0, pool->model->block_count * sizeof *pool->slabs);
    pool->host = host;
    pool->cpu_blocks = layer_range_end_block(cpu_part);
}

uint64_t state_pool_bytes(const struct state_pool *pool)
{
    uint64_t bytes = 0;
    for (int i = 0; i < pool->model->block_count; i++)
        bytes += pool->slabs[i].account == pool->account ? pool->slabs[i].bytes : 0;
    return bytes;
}

bool state_pool_takes_part(const struct state_pool *pool, int part, uint64_t besides)
{
    return state_pool_bytes(pool) > pool->account->budget->limit / part + besides;
}

char *state_pool_devices(const struct state_pool *pool)
{
    const struct backend *backend = pool->account->budget->backend;
    return xformat("%s %s, after %d blocks on %s", backend->kernels, backend->driver ?: "", pool->cpu_blocks,
                   pool->cpu_blocks ? pool->host->budget->backend->kernels : "");
}

/* Where the backend rounds allocations up, a slab gets more pages until little is lost to the rounding. */
static int pages_per_slab(const struct backend *backend, size_t page_bytes)
{
    enum { LOST_PART = 16 };
    size_t count = MAX(STATE_SLAB_BYTES / page_bytes, 1), granule = MAX(backend->granule, 1);
    while (-(count * page_bytes) % granule > count * page_bytes / LOST_PART)
        count++;
    return (int)count;
}

struct page *layer_state_take_page(const struct layer_state *layer, struct err *err)
{
    size_t bytes = layer->shape.page_bytes;
    struct slabs *slabs = layer->sequence->pool->slabs;
    while (slabs->page_bytes && (slabs->page_bytes != bytes || slabs->account != layer->account))
        slabs++;
    if (!slabs->page_bytes)
        slabs_init(slabs, layer->account, "the context", bytes, pages_per_slab(layer->account->budget->backend, bytes));
    return slabs_take(slabs, err);
}

void layer_state_copy_page(const struct layer_state *layer, const struct page *to, const struct page *from)
{
    struct backend *backend = layer->account->budget->backend;
    backend->copy(backend, to->at, from->at, layer->shape.page_bytes);
}

static const struct state_kind *kind_at(const struct sequence *sequence, int index)
{
    return mixer_of(&sequence->pool->model->blocks[index])->state;
}

static struct layer_state layer_state_at(const struct sequence *sequence, int index)
{
    const struct state_pool *pool = sequence->pool;
    const struct block *block = &pool->model->blocks[index];
    struct layer_state layer = {
        .sequence = sequence,
        .account = index < pool->cpu_blocks ? pool->host : pool->account,
        .state = &sequence->states[index],
    };
    if (mixer_of(block)->state)
        layer.shape = mixer_of(block)->state_shape(layer.account->budget->backend, block);
    return layer;
}

static struct footprint footprint_of(const struct backend *backend, const struct block *block)
{
    const struct state_kind *kind = mixer_of(block)->state;
    return kind ? kind->footprint(mixer_of(block)->state_shape(backend, block)) : (struct footprint){ 0 };
}

struct footprint sequence_footprint(struct layer_range range, const struct backend *backend)
{
    struct footprint total = { 0 };
    EACH_BLOCK (block, range) {
        struct footprint own = footprint_of(backend, block);
        total.per_token += own.per_token;
        total.per_sequence += own.per_sequence;
        total.snapshots += own.snapshots;
        total.per_row += own.per_row;
    }
    return total;
}

static size_t pages_to_read(const struct backend *backend, const struct block *block, size_t tokens)
{
    return mixer_of(block)->state->most_pages(mixer_of(block)->state_shape(backend, block), tokens);
}

uint64_t sequence_min_bytes(struct layer_range range, const struct backend *backend, size_t tokens)
{
    AUTO_FREE struct {
        uint64_t page, count;
    } *sizes = xcalloc(range.model->block_count + 1, sizeof *sizes);
    EACH_BLOCK (block, range) {
        struct footprint own = footprint_of(backend, block);
        int i = 0;
        while (sizes[i].page && sizes[i].page != own.page)
            i++;
        sizes[i].page = own.page;
        sizes[i].count += own.page ? pages_to_read(backend, block, tokens) : 0;
    }
    uint64_t bytes = 0;
    for (int i = 0; sizes[i].page; i++)
        bytes += roundup(sizes[i].count, pages_per_slab(backend, sizes[i].page)) * sizes[i].page;
    return bytes;
}

struct sequence *sequence_new(struct state_pool *pool)
{
    struct sequence *sequence = xcalloc(1, sizeof *sequence);
    sequence->pool = pool;
    sequence->states = xcalloc(pool->model->block_count, sizeof *sequence->states);
    return sequence;
}

void sequence_free(struct sequence *sequence)
{
    if (!sequence)
        return;
    for (int i = 0; i < sequence->pool->model->block_count; i++)
        if (sequence->states[i])
            kind_at(sequence, i)->free(sequence->states[i]);
    free(sequence->states);
    free(sequence->tokens);
    free(sequence);
}

int common_prefix(const int32_t *a, const int32_t *b, int max)
{
    enum { LEAP = 256 };
    int length = 0;
    while (length + LEAP <= max && memcmp(a + length, b + length, LEAP * sizeof *a) == 0)
        length += LEAP;
    while (length < max && a[length] == b[length])
        length++;
    while (length > 0 && length < max && a[length] < 0 && a[length - 1] < 0)
        length--;
    return length;
}

int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count)
{
    int length = common_prefix(sequence->tokens, tokens, MIN(count, sequence->length));
    for (int agreed = -1; agreed != length;) { /* repeat until every block can fork at this length */
        agreed = length;
        for (int i = 0; i < sequence->pool->model->block_count && length > 0; i++) {
            struct layer_state layer = layer_state_at(sequence, i);
            if (*layer.state)
                length = kind_at(sequence, i)->reusable(&layer, length);
        }
    }
    return length;
}

struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err)
{
    struct sequence *fork = sequence_new(sequence->pool);
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        if (*layer.state && kind_at(sequence, i)->fork(&layer, length, &fork->states[i], err) < 0) {
            sequence_free(fork);
            return NULL;
        }
    }
    GROW(fork->tokens, fork->capacity, (size_t)length);
    memcpy(fork->tokens, sequence->tokens, length * sizeof *fork->tokens);
    fork->length = length;
    for (int i = 0; i < SNAPSHOT_COUNT; i++)
        fork->snapshot_positions[i] = sequence->snapshot_positions[i] <= length ? sequence->snapshot_positions[i] : 0;
    return fork;
}

static void trim(struct sequence *sequence)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        if (*layer.state)
            kind_at(sequence, i)->trim(&layer);
    }
}

void sequence_set_snapshots(struct sequence *sequence, const int positions[SNAPSHOT_COUNT])
{
    memcpy(sequence->snapshot_positions, positions, sizeof sequence->snapshot_positions);
    trim(sequence);
}

bool sequence_drop_snapshot(struct sequence *sequence, int slot)
{
    if (!sequence->snapshot_positions[slot])
        return false;
    sequence->snapshot_positions[slot] = 0;
    trim(sequence);
    return true;
}

static uint64_t snapshot_bytes(const struct state_pool *pool)
{
    uint64_t bytes = 0;
    for (int i = 0; i < pool->model->block_count; i++)
        bytes += footprint_of(pool->account->budget->backend, &pool->model->blocks[i]).snapshots / SNAPSHOT_SPARE;
    return bytes;
}

/* A model that is split between the devices has no memory to spare. */
int sequence_spare_room(const struct sequence *sequence)
{
    enum { LIMIT_PART = 16, UNUSED_PART = 4 };
    const struct memory_budget *budget = sequence->pool->account->budget;
    uint64_t room = MIN(budget->limit / LIMIT_PART, budget_unused(budget) / UNUSED_PART);
    uint64_t each = snapshot_bytes(sequence->pool);
    return each && !sequence->pool->cpu_blocks ? (int)MIN(room / each, SNAPSHOT_COUNT - SNAPSHOT_SPARE) : 0;
}

uint64_t sequence_spare_bytes(const struct sequence *sequence)
{
    int count = 0;
    for (int slot = SNAPSHOT_SPARE; slot < SNAPSHOT_COUNT; slot++)
        count += sequence->snapshot_positions[slot] > 0;
    return count ? count * snapshot_bytes(sequence->pool) : 0;
}

bool sequence_drop_spare(struct sequence *sequence)
{
    bool dropped = false;
    for (int slot = SNAPSHOT_SPARE; slot < SNAPSHOT_COUNT; slot++) {
        dropped |= sequence->snapshot_positions[slot] > 0;
        sequence->snapshot_positions[slot] = 0;
    }
    if (dropped)
        trim(sequence);
    return dropped;
}

void sequence_take_snapshot(struct sequence *sequence, int slot)
{
    sequence_drop_snapshot(sequence, slot);
    sequence->snapshot_positions[slot] = sequence->length;
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        if (*layer.state && kind_at(sequence, i)->snapshot && !kind_at(sequence, i)->snapshot(&layer)) {
            sequence_drop_snapshot(sequence, slot);
            break;
        }
    }
    struct backend *backend = sequence->pool->account->budget->backend;
    if (backend->submit) /* queued with the next step, the copies would make that a CUDA graph of its own */
        backend->submit(backend);
}

int sequence_reserve(struct sequence *sequence, int count, struct err *err)
{
    GROW(sequence->tokens, sequence->capacity, (size_t)sequence->length + count);
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        const struct state_kind *kind = kind_at(sequence, i);
        struct layer_state layer = layer_state_at(sequence, i);
        if (kind && kind->reserve(&layer, count, err) < 0)
            return -1;
    }
    return 0;
}

void sequence_unreserve(struct sequence *sequence)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        if (*layer.state)
            (kind_at(sequence, i)->unreserve ?: kind_at(sequence, i)->trim)(&layer);
    }
}

bool sequence_reserve_drafts(struct sequence *sequence, int drafts)
{
    for (const int *position = sequence->snapshot_positions; position < sequence->snapshot_positions + SNAPSHOT_COUNT;
         position++)
        if (*position > sequence->length)
            return false;
    struct err ignored;
    sequence->drafts = drafts;
    if (sequence_reserve(sequence, 1 + drafts, &ignored) == 0)
        return true;
    sequence_free_draft_state(sequence);
    return false;
}

void sequence_rewind(struct sequence *sequence, int length)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++)
        if (sequence->states[i] && kind_at(sequence, i)->accept_drafts)
            kind_at(sequence, i)->accept_drafts(sequence->states[i], sequence->drafts - (sequence->length - length));
    sequence->length = length;
    sequence->drafts = 0;
}

void sequence_free_draft_state(struct sequence *sequence)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++)
        if (sequence->states[i] && kind_at(sequence, i)->free_draft_state)
            kind_at(sequence, i)->free_draft_state(sequence->states[i]);
    sequence->drafts = 0;
}

static struct page_range pages_of(const struct layer_state *layer, int block, struct sequence_part part)
{
    const struct state_kind *kind = kind_at(layer->sequence, block);
    return kind ? kind->part_pages(layer, part) : (struct page_range){ 0 };
}

size_t sequence_part_bytes(const struct sequence *sequence, struct sequence_part part)
{
    size_t bytes = 0;
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        struct page_range pages = pages_of(&layer, i, part);
        bytes += (size_t)(pages.end - pages.first) * layer.shape.page_bytes;
    }
    return bytes;
}

void sequence_export(const struct sequence *sequence, struct sequence_part part, void *to)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        struct backend *backend = layer.account->budget->backend;
        for (struct page_range pages = pages_of(&layer, i, part); pages.first < pages.end; pages.first++) {
            const struct page *page = kind_at(sequence, i)->get_page(&layer, part.end, pages.first);
            backend->download(backend, to, page->at, layer.shape.page_bytes);
            to = (char *)to + layer.shape.page_bytes;
        }
    }
}

static void set_tokens(struct sequence *sequence, const int32_t *tokens, int length)
{
    GROW(sequence->tokens, sequence->capacity, (size_t)length + 1);
    for (int i = sequence->length; i < length; i++)
        sequence->tokens[i] = tokens[i];
    sequence->length = length;
}

struct sequence *sequence_share_pages(const struct sequence *sequence)
{
    struct sequence *shared = sequence_new(sequence->pool);
    set_tokens(shared, sequence->tokens, sequence->length / PAGE_POSITIONS * PAGE_POSITIONS);
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        const struct state_kind *kind = kind_at(sequence, i);
        struct layer_state from = layer_state_at(sequence, i), to = layer_state_at(shared, i);
        for (struct sequence_part part = { PAGE_POSITIONS }; part.end <= shared->length; part.end += PAGE_POSITIONS)
            for (struct page_range pages = pages_of(&from, i, part); pages.first < pages.end; pages.first++)
                kind->set_page(&to, pages.first, page_ref(kind->get_page(&from, part.end, pages.first)));
    }
    return shared;
}

int sequence_import(struct sequence *sequence, struct sequence_part part, const int32_t *tokens, const void *from,
                    struct err *err)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct layer_state layer = layer_state_at(sequence, i);
        struct backend *backend = layer.account->budget->backend;
        for (struct page_range pages = pages_of(&layer, i, part); pages.first < pages.end; pages.first++) {
            struct page *page = layer_state_take_page(&layer, err);
            if (!page)
                return -1;
            backend->upload(backend, page->at, from, layer.shape.page_bytes);
            kind_at(sequence, i)->set_page(&layer, pages.first, page);
            from = (const char *)from + layer.shape.page_bytes;
        }
    }
    set_tokens(sequence, tokens, part.end);
    struct backend *backend = sequence->pool->account->budget->backend;
    if (backend->submit) /* the copies must not become a part of the next step's CUDA graph */
        backend->submit(backend);
    return 0;
}
