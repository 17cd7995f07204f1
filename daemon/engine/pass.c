/* The one forward pass. It knows blocks and mixers, and no family. */
#include "engine/layers/mixer.h"

#include <assert.h>

size_t pass_bytes(struct portion portion, int rows)
{
    size_t carried = 0;
    EACH_BLOCK (block, portion)
        carried = MAX(carried, mixer_of(block)->needs(portion.model, block).carried);
    return portion.first == portion.end ? 0 : rows * (2 * (size_t)portion.model->width + carried) * sizeof(float);
}

int pass_new(struct engine *engine, int rows, struct pass **ret, struct err *err)
{
    struct pass *pass = xcalloc(1, sizeof *pass);
    *pass = (struct pass){ engine, .capacity = rows };
    if (account_allocate(engine->account, pass_bytes(engine->portion, rows), "a batch", &pass->memory, err) < 0 ||
        (engine->front && pass_new(engine->front, rows, &pass->front, err) < 0)) {
        pass_free(pass);
        return -1;
    }
    size_t stream = (size_t)rows * engine->model->width * sizeof(float);
    if ((pass->x = pass->memory.at)) {
        pass->normed = devmem_at(pass->x, stream);
        pass->carried = devmem_at(pass->x, 2 * stream);
    }
    *ret = pass;
    return 0;
}

void pass_free(struct pass *pass)
{
    if (!pass)
        return;
    pass_leave(pass);
    pass_free(pass->front);
    account_release(pass->engine->account, &pass->memory);
    free(pass->rounds.errand.transfers.each);
    free(pass->choices);
    free(pass);
}

bool pass_holds_experts(const struct pass *pass)
{
    return pass->rounds.left_count > 0 || (pass->front && pass_holds_experts(pass->front));
}

void pass_leave(struct pass *pass)
{
    rounds_end(&pass->rounds);
    if (pass->front)
        pass_leave(pass->front);
}

/* Uploads those that lie together at once. */
static void upload_given_rows(const struct pass *pass, const struct feed *feed, int first_row)
{
    struct backend *backend = pass->engine->backend;
    size_t width = pass->engine->model->width;
    for (int i = 0, count; i < feed->count; i += count) {
        count = 1;
        if (feed->tokens[i] >= 0)
            continue;
        while (i + count < feed->count && feed->tokens[i + count] < 0 &&
               feed->rows[i + count] == feed->rows[i] + count * width)
            count++;
        backend->upload(backend, devmem_at(pass->x, (first_row + i) * width * sizeof(float)), feed->rows[i],
                        count * width * sizeof(float));
    }
}

static void embed(const struct pass *pass)
{
    struct engine *engine = pass->engine;
    int32_t tokens[BATCH_MAX_ROWS];
    int row = 0;
    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++)
        for (int i = 0; i < feed->count; i++)
            tokens[row++] = MAX(feed->tokens[i], 0);
    struct matrix table = weights_matrix(engine->weights, (struct linear){ engine->model->embedding });
    struct embed_op op = { table, tokens, pass->rows, engine->model->embedding_scale, pass->x };
    engine->backend->embed(engine->backend, &op);
    row = 0;
    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; row += feed++->count)
        upload_given_rows(pass, feed, row);
}

void pass_begin(struct pass *pass, const struct feed *feeds, int count)
{
    pass_leave(pass);
    pass->feeds = feeds;
    pass->feed_count = count;
    pass->rows = pass->step = pass->rows_done = 0;
    pass->block = portion_first_block(pass->engine->portion);
    for (const struct feed *feed = feeds; feed < feeds + count; feed++) {
        pass->rows += feed->count;
        feed->sequence->in_pass = true;
    }
    assert(pass->rows <= pass->capacity);
    if ((pass->in_front = pass->front != NULL))
        pass_begin(pass->front, feeds, count);
    else if (pass->engine->model->embedding)
        embed(pass);
}

/* Through its own portion. */
static enum progress take_step(struct pass *pass, struct err *err)
{
    struct engine *engine = pass->engine;
    if (pass->block == portion_end_block(engine->portion))
        return PASS_FINISHED;
    const struct block *block = &engine->model->blocks[pass->block];
    const struct mixer_kind *mixer = mixer_of(block);
    struct input input = { pass->x, pass->rows, engine->spare, weights_norm(engine->weights, block->norm),
                           pass->normed };
    struct turn turn = { pass, block, input, engine->scratch.at, err };
    mixer->steps[pass->step](&turn);
    if (turn.again || mixer->steps[++pass->step])
        return turn.progress;
    pass->step = 0;
    return ++pass->block < portion_end_block(engine->portion) ? PASS_GOING : PASS_FINISHED;
}

static enum progress take_step_in_front(struct pass *pass, struct err *err)
{
    enum progress progress = take_step(pass->front, err);
    if (progress != PASS_FINISHED)
        return progress;
    struct engine *engine = pass->engine;
    if (pass->x)
        engine->backend->upload(engine->backend, pass->x, pass->front->x,
                                sizeof(float) * pass->rows * engine->model->width);
    pass->in_front = false;
    return PASS_GOING;
}

enum progress pass_advance(struct pass *pass, struct err *err)
{
    if (engine_check(pass->engine, err) < 0)
        return PASS_FAILED;
    enum progress progress = pass->in_front ? take_step_in_front(pass, err) : take_step(pass, err);
    if (progress != PASS_FINISHED)
        return progress;
    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++) {
        memcpy(feed->sequence->tokens + feed->sequence->length, feed->tokens, feed->count * sizeof *feed->tokens);
        feed->sequence->length += feed->count;
        feed->sequence->in_pass = false;
    }
    return PASS_FINISHED;
}

static const struct pass *with_head(const struct pass *pass)
{
    return portion_has_head(pass->engine->portion) ? pass : pass->front;
}

void engine_predict(struct engine *engine, struct devmem *x, int rows, struct norm norm)
{
    struct project_op head = {
        .input = { x, rows, engine->spare, norm, x },
        .count = 1,
        .matrices = { weights_matrix(engine->weights, engine->model->head) },
        .outs = { engine->scratch.at },
        .scale = engine->model->logit_scale,
    };
    engine->backend->project(engine->backend, &head);
}

static struct devmem *logits_at(const struct engine *engine, size_t index)
{
    return devmem_at(engine->scratch.at, index * engine->model->vocabulary * sizeof(float));
}

const float *engine_logits(struct engine *engine, int index)
{
    engine->backend->download(engine->backend, engine->logits, logits_at(engine, index),
                              engine->model->vocabulary * sizeof(float));
    return engine->logits;
}

void pass_predict(const struct pass *pass, const int32_t *rows, int count)
{
    pass = with_head(pass);
    struct engine *engine = pass->engine;
    const struct model *model = engine->model;
    assert(count <= HEAD_MAX_ROWS && pass->block == model->block_count);
    engine->backend->gather(engine->backend, &(struct gather_op){ pass->x, pass->normed, rows, count, model->width });
    engine_predict(engine, pass->normed, count, weights_norm(engine->weights, model->norm));
}

const float *pass_logits(const struct pass *pass, int index)
{
    return engine_logits(with_head(pass)->engine, index);
}

bool pass_draw(const struct pass *pass, int first, const struct draw *draws, int count, int32_t *tokens)
{
    struct engine *engine = with_head(pass)->engine;
    struct backend *backend = engine->backend;
    bool able = backend->sample;
    for (int i = 0; i < count; i++)
        able &= draws[i].tweak_count <= SAMPLE_MAX_TWEAKS;
    if (!able)
        return false;
    backend->sample(backend, &(struct sample_op){ logits_at(engine, first), count, engine->model->vocabulary, draws,
                                                  engine->spare });
    backend->download(backend, tokens, engine->spare, count * sizeof *tokens);
    return true;
}
