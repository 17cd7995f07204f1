#include "engine/mixer.h"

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

uint64_t state_pool_bytes(const struct state_pool *pool)
{
    uint64_t bytes = 0;
    for (int i = 0; i < pool->model->block_count; i++)
        bytes += pool->slabs[i].bytes;
    return bytes;
}

struct slabs *state_pool_slabs(struct state_pool *pool, size_t piece_bytes)
{
    struct slabs *slabs = pool->slabs;
    while (slabs->piece_bytes && slabs->piece_bytes != piece_bytes)
        slabs++;
    if (!slabs->piece_bytes)
        slabs_init(slabs, pool->account, "the context", piece_bytes, (int)MAX(STATE_SLAB_BYTES / piece_bytes, 1));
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

struct footprint sequence_footprint(const struct model *model, const struct backend *backend)
{
    struct footprint total = { 0 };
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++) {
        const struct state_kind *kind = mixer_of(block)->state;
        struct footprint own = kind ? kind->footprint(backend, block) : (struct footprint){ 0 };
        total.per_token += own.per_token;
        total.per_sequence += own.per_sequence;
    }
    return total;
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

int sequence_common(const struct sequence *sequence, const int32_t *tokens, int count)
{
    int length = 0;
    while (length < MIN(count, sequence->length) && sequence->tokens[length] == tokens[length])
        length++;
    return length;
}

int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count)
{
    int length = sequence_common(sequence, tokens, count);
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
