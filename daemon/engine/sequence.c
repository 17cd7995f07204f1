#include "engine/layers/mixer.h"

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

void state_pool_divide(struct state_pool *pool, struct portion front, struct account *host)
{
    memset(pool->slabs, 0, pool->model->block_count * sizeof *pool->slabs);
    pool->host = host;
    pool->host_blocks = portion_end_block(front);
}

uint64_t state_pool_bytes(const struct state_pool *pool)
{
    uint64_t bytes = 0;
    for (int i = 0; i < pool->model->block_count; i++)
        bytes += pool->slabs[i].account == pool->account ? pool->slabs[i].bytes : 0;
    return bytes;
}

bool state_pool_takes_part(const struct state_pool *pool, int part)
{
    return state_pool_bytes(pool) > pool->account->ledger->budget / part;
}

/* Where allocations are rounded up, enough that little is lost by it. */
static int pieces_per_slab(const struct backend *backend, size_t piece_bytes)
{
    enum { LOST_PART = 16 };
    size_t count = MAX(STATE_SLAB_BYTES / piece_bytes, 1), granule = MAX(backend->granule, 1);
    while (-(count * piece_bytes) % granule > count * piece_bytes / LOST_PART)
        count++;
    return (int)count;
}

static struct account *account_of(const struct memory *memory)
{
    const struct state_pool *pool = memory->sequence->pool;
    return memory->block - pool->model->blocks < pool->host_blocks ? pool->host : pool->account;
}

struct backend *memory_backend(const struct memory *memory)
{
    return account_of(memory)->ledger->backend;
}

struct slabs *memory_slabs(const struct memory *memory, size_t piece_bytes)
{
    struct slabs *slabs = memory->sequence->pool->slabs;
    while (slabs->piece_bytes && (slabs->piece_bytes != piece_bytes || slabs->account != account_of(memory)))
        slabs++;
    if (!slabs->piece_bytes)
        slabs_init(slabs, account_of(memory), "the context", piece_bytes,
                   pieces_per_slab(memory_backend(memory), piece_bytes));
    return slabs;
}

static const struct state_kind *kind_at(const struct sequence *sequence, int index)
{
    return mixer_of(&sequence->pool->model->blocks[index])->state;
}

static struct memory memory_at(const struct sequence *sequence, int index)
{
    return (struct memory){ sequence, &sequence->pool->model->blocks[index], &sequence->states[index] };
}

static struct footprint footprint_of(const struct backend *backend, const struct block *block)
{
    const struct state_kind *kind = mixer_of(block)->state;
    return kind ? kind->footprint(backend, block) : (struct footprint){ 0 };
}

struct footprint sequence_footprint(struct portion portion, const struct backend *backend)
{
    struct footprint total = { 0 };
    EACH_BLOCK (block, portion) {
        struct footprint own = footprint_of(backend, block);
        total.per_token += own.per_token;
        total.per_sequence += own.per_sequence;
    }
    return total;
}

uint64_t sequence_least_bytes(struct portion portion, const struct backend *backend, size_t tokens)
{
    AUTO_FREE struct {
        uint64_t piece, count;
    } *sizes = xcalloc(portion.model->block_count + 1, sizeof *sizes);
    EACH_BLOCK (block, portion) {
        struct footprint own = footprint_of(backend, block);
        int i = 0;
        while (sizes[i].piece && sizes[i].piece != own.piece)
            i++;
        sizes[i].piece = own.piece;
        sizes[i].count += own.per_token ? howmany(tokens, PAGE_POSITIONS) : own.piece > 0;
    }
    uint64_t bytes = 0;
    for (int i = 0; sizes[i].piece; i++)
        bytes += roundup(sizes[i].count, pieces_per_slab(backend, sizes[i].piece)) * sizes[i].piece;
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

int common_start(const int32_t *a, const int32_t *b, int most)
{
    enum { LEAP = 256 };
    int length = 0;
    while (length + LEAP <= most && memcmp(a + length, b + length, LEAP * sizeof *a) == 0)
        length += LEAP;
    while (length < most && a[length] == b[length])
        length++;
    while (length > 0 && length < most && a[length] < 0 && a[length - 1] < 0)
        length--;
    return length;
}

int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count)
{
    int length = common_start(sequence->tokens, tokens, MIN(count, sequence->length));
    for (int agreed = -1; agreed != length;) { /* until it suits every block */
        agreed = length;
        for (int i = 0; i < sequence->pool->model->block_count && length > 0; i++) {
            struct memory memory = memory_at(sequence, i);
            if (*memory.state)
                length = kind_at(sequence, i)->reusable(&memory, length);
        }
    }
    return length;
}

struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err)
{
    struct sequence *fork = sequence_new(sequence->pool);
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        struct memory memory = memory_at(sequence, i);
        if (*memory.state && kind_at(sequence, i)->fork(&memory, length, &fork->states[i], err) < 0) {
            sequence_free(fork);
            return NULL;
        }
    }
    GROW(fork->tokens, fork->capacity, (size_t)length);
    memcpy(fork->tokens, sequence->tokens, length * sizeof *fork->tokens);
    fork->length = length;
    for (int i = 0; i < MARK_COUNT; i++)
        fork->marks[i] = sequence->marks[i] <= length ? sequence->marks[i] : 0;
    return fork;
}

bool sequence_unmark(struct sequence *sequence)
{
    bool any = false;
    for (int *mark = sequence->marks; mark < sequence->marks + MARK_COUNT; mark++) {
        any |= *mark > sequence->length;
        *mark = *mark > sequence->length ? 0 : *mark;
    }
    return any;
}

int sequence_reserve(struct sequence *sequence, int count, struct err *err)
{
    GROW(sequence->tokens, sequence->capacity, (size_t)sequence->length + count);
    for (int i = 0; i < sequence->pool->model->block_count; i++) {
        const struct state_kind *kind = kind_at(sequence, i);
        struct memory memory = memory_at(sequence, i);
        if (kind && kind->reserve(&memory, count, err) < 0)
            return -1;
    }
    return 0;
}

bool sequence_guess(struct sequence *sequence, int guesses)
{
    for (const int *mark = sequence->marks; mark < sequence->marks + MARK_COUNT; mark++)
        if (*mark > sequence->length)
            return false;
    struct err ignored;
    sequence->guesses = guesses;
    if (sequence_reserve(sequence, 1 + guesses, &ignored) == 0)
        return true;
    sequence_relax(sequence);
    return false;
}

void sequence_rewind(struct sequence *sequence, int length)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++)
        if (sequence->states[i] && kind_at(sequence, i)->keep_guesses)
            kind_at(sequence, i)->keep_guesses(sequence->states[i], sequence->guesses - (sequence->length - length));
    sequence->length = length;
    sequence->guesses = 0;
}

void sequence_relax(struct sequence *sequence)
{
    for (int i = 0; i < sequence->pool->model->block_count; i++)
        if (sequence->states[i] && kind_at(sequence, i)->relax)
            kind_at(sequence, i)->relax(sequence->states[i]);
    sequence->guesses = 0;
}
