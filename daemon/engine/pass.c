/* The one forward pass. It knows blocks and mixers, and no family. */
#include "engine/mixer.h"

#include <assert.h>

struct pass pass_begin(struct engine *engine, const struct feed *feeds, int count)
{
    struct pass pass = { engine, feeds, count };
    int32_t tokens[BATCH_MAX_ROWS];
    for (const struct feed *feed = feeds; feed < feeds + count; feed++) {
        assert(pass.rows + feed->count <= BATCH_MAX_ROWS);
        memcpy(tokens + pass.rows, feed->tokens, feed->count * sizeof *tokens);
        pass.rows += feed->count;
    }
    const struct model *model = engine->model;
    struct matrix table = weights_matrix(engine->weights, (struct linear){ model->embedding });
    engine->backend->embed(engine->backend,
                           &(struct embed_op){ table, tokens, pass.rows, model->embedding_scale, engine->x });
    return pass;
}

bool pass_advance(struct pass *pass)
{
    struct engine *engine = pass->engine;
    const struct block *block = &engine->model->blocks[pass->next_block];
    struct input input = { engine->x, pass->rows, weights_norm(engine->weights, block->norm), engine->normed };
    mixer_of(block)->run(&(struct turn){ pass, block, pass->next_block, input, engine->scratch });
    if (++pass->next_block < engine->model->block_count)
        return false;

    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++) {
        memcpy(feed->sequence->tokens + feed->sequence->length, feed->tokens, feed->count * sizeof *feed->tokens);
        feed->sequence->length += feed->count;
    }
    return true;
}

void pass_predict(const struct pass *pass, const int32_t *rows, int count)
{
    struct engine *engine = pass->engine;
    struct backend *backend = engine->backend;
    const struct model *model = engine->model;
    assert(count <= HEAD_MAX_ROWS && pass->next_block == model->block_count);
    backend->gather(backend, &(struct gather_op){ engine->x, engine->normed, rows, count, model->width });
    backend->project(backend,
                     &(struct project_op){
                         .input = { engine->normed, count, weights_norm(engine->weights, model->norm), engine->normed },
                         .count = 1,
                         .matrices = { weights_matrix(engine->weights, model->head) },
                         .outs = { engine->scratch },
                         .scale = model->logit_scale,
                     });
}

float *pass_logits(const struct pass *pass, int index)
{
    struct engine *engine = pass->engine;
    size_t size = engine->model->vocabulary * sizeof(float);
    engine->backend->download(engine->backend, engine->logits, devmem_at(engine->scratch, index * size), size);
    return engine->logits;
}
