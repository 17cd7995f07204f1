#include "engine/mixer.h"

static const struct state_kind *kind_at(const struct sequence *sequence, int index)
{
    return mixer_of(&sequence->engine->model->blocks[index])->state;
}

struct sequence *sequence_new(struct engine *engine)
{
    struct sequence *sequence = xcalloc(1, sizeof *sequence);
    sequence->engine = engine;
    sequence->states = xcalloc(engine->model->block_count, sizeof *sequence->states);
    return sequence;
}

void sequence_free(struct sequence *sequence)
{
    if (!sequence)
        return;
    for (int i = 0; i < sequence->engine->model->block_count; i++)
        if (sequence->states[i])
            kind_at(sequence, i)->free(sequence->states[i]);
    free(sequence->states);
    free(sequence->tokens);
    free(sequence);
}

int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count)
{
    const struct model *model = sequence->engine->model;
    int length = 0;
    while (length < MIN(count, sequence->length) && sequence->tokens[length] == tokens[length])
        length++;
    for (int agreed = -1; agreed != length;) { /* until it suits every block */
        agreed = length;
        for (int i = 0; i < model->block_count && length > 0; i++)
            if (sequence->states[i])
                length = kind_at(sequence, i)->reusable(&model->blocks[i], sequence->states[i], length);
    }
    return length;
}

struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err)
{
    struct engine *engine = sequence->engine;
    struct sequence *fork = sequence_new(engine);
    for (int i = 0; i < engine->model->block_count; i++) {
        if (sequence->states[i] &&
            kind_at(sequence, i)->fork(engine, i, sequence->states[i], length, &fork->states[i], err) < 0) {
            sequence_free(fork);
            return NULL;
        }
    }
    GROW(fork->tokens, fork->capacity, (size_t)length);
    memcpy(fork->tokens, sequence->tokens, length * sizeof *fork->tokens);
    fork->length = length;
    return fork;
}

int sequence_reserve(struct sequence *sequence, int count, struct err *err)
{
    GROW(sequence->tokens, sequence->capacity, (size_t)sequence->length + count);
    for (int i = 0; i < sequence->engine->model->block_count; i++) {
        const struct state_kind *kind = kind_at(sequence, i);
        if (kind && kind->reserve(sequence->engine, i, &sequence->states[i], sequence->length, count, err) < 0)
            return -1;
    }
    return 0;
}
