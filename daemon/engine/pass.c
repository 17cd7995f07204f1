/* The one forward pass. It knows blocks and mixers, and no family. */
#include "engine/mixer.h"

#include <assert.h>

size_t pass_bytes(const struct model *model, int rows)
{
    size_t carried = 0;
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        carried = MAX(carried, mixer_of(block)->needs(model, block).carried);
    return rows * (2 * (size_t)model->width + carried) * sizeof(float);
}

int pass_new(struct engine *engine, int rows, struct pass **ret, struct err *err)
{
    struct allocation memory;
    if (account_allocate(engine->account, pass_bytes(engine->model, rows), "a batch", &memory, err) < 0)
        return -1;
    size_t stream = (size_t)rows * engine->model->width * sizeof(float);
    *ret = xcalloc(1, sizeof **ret);
    **ret = (struct pass){
        engine, memory, rows, memory.at, devmem_at(memory.at, stream), devmem_at(memory.at, 2 * stream)
    };
    return 0;
}

void pass_free(struct pass *pass)
{
    if (!pass)
        return;
    pass_leave(pass);
    account_release(pass->engine->account, &pass->memory);
    free(pass->rounds.errand.transfers.each);
    free(pass->choices);
    free(pass);
}

bool pass_holds_experts(const struct pass *pass)
{
    return pass->rounds.left_count > 0;
}

void pass_leave(struct pass *pass)
{
    rounds_end(&pass->rounds);
}

void pass_begin(struct pass *pass, const struct feed *feeds, int count)
{
    int32_t tokens[BATCH_MAX_ROWS];
    pass_leave(pass);
    pass->feeds = feeds;
    pass->feed_count = count;
    pass->rows = pass->block = pass->step = pass->rows_done = 0;
    for (const struct feed *feed = feeds; feed < feeds + count; feed++) {
        assert(pass->rows + feed->count <= pass->capacity);
        memcpy(tokens + pass->rows, feed->tokens, feed->count * sizeof *tokens);
        pass->rows += feed->count;
        feed->sequence->in_pass = true;
    }
    struct engine *engine = pass->engine;
    struct matrix table = weights_matrix(engine->weights, (struct linear){ engine->model->embedding });
    struct embed_op op = { table, tokens, pass->rows, engine->model->embedding_scale, pass->x };
    engine->backend->embed(engine->backend, &op);
}

enum progress pass_advance(struct pass *pass, struct err *err)
{
    struct engine *engine = pass->engine;
    const struct block *block = &engine->model->blocks[pass->block];
    const struct mixer_kind *mixer = mixer_of(block);
    struct input input = { pass->x, pass->rows, engine->spare, weights_norm(engine->weights, block->norm),
                           pass->normed };
    struct turn turn = { pass, block, input, engine->scratch.at, err };
    mixer->steps[pass->step](&turn);
    if (turn.again || mixer->steps[++pass->step])
        return turn.progress;
    pass->step = 0;
    if (++pass->block < engine->model->block_count)
        return PASS_GOING;

    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++) {
        memcpy(feed->sequence->tokens + feed->sequence->length, feed->tokens, feed->count * sizeof *feed->tokens);
        feed->sequence->length += feed->count;
        feed->sequence->in_pass = false;
    }
    return PASS_FINISHED;
}

void pass_predict(const struct pass *pass, const int32_t *rows, int count)
{
    struct engine *engine = pass->engine;
    const struct model *model = engine->model;
    assert(count <= HEAD_MAX_ROWS && pass->block == model->block_count);
    struct project_op head = {
        .input = { pass->normed, count, engine->spare, weights_norm(engine->weights, model->norm), pass->normed },
        .count = 1,
        .matrices = { weights_matrix(engine->weights, model->head) },
        .outs = { engine->scratch.at },
        .scale = model->logit_scale,
    };
    engine->backend->gather(engine->backend, &(struct gather_op){ pass->x, pass->normed, rows, count, model->width });
    engine->backend->project(engine->backend, &head);
}

const float *pass_logits(const struct pass *pass, int index)
{
    struct engine *engine = pass->engine;
    size_t size = engine->model->vocabulary * sizeof(float);
    engine->backend->download(engine->backend, engine->logits, devmem_at(engine->scratch.at, index * size), size);
    return engine->logits;
}
