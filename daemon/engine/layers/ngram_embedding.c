/* Qwen4's n-gram embedding; model.h has the formula. */
#include "engine/layers/residual.h"
#include "engine/recurrent_state.h"

#include <math.h>

static struct state_shape state_shape(UNUSED const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ .page_bytes = conv_bytes(&block->ngram.conv) };
}

static struct needs needs(const struct model *model, const struct block *block)
{
    return (struct needs){ 2 * (size_t)model_residual_width(model) + model->hidden_size + model_streams(model),
                           workspace_bytes(table_floats_per_token(&model->tables[block->ngram.table])) };
}

static int table(const struct block *block)
{
    return block->ngram.table;
}

/* Returns each stream's gate, before the sigmoid. Overwrites the keys. */
static struct devmem *find_gates(struct layer_ctx *ctx, struct devmem *keys)
{
    struct engine *engine = ctx->pass->engine;
    int streams = model_streams(engine->model), size = engine->model->hidden_size;
    struct devmem *queries = layer_scratch(ctx, (size_t)streams * size);
    struct strided gates = { layer_scratch(ctx, streams), streams };
    layer_normalize(ctx, keys, ctx->block->ngram.key_norm, streams, keys);
    layer_normalize(ctx, ctx->input.x, ctx->block->norm, streams, queries);
    struct dot_op dot = { keys, queries, gates.at, ctx->input.rows * streams, size, 1 / sqrtf((float)size) };
    engine->backend->dot(engine->backend, &dot);
    layer_elementwise(ctx,
                      (struct elementwise_op){ .width = streams, gates, .out = gates, UNARY_SIGNED_SQRT, .scale = 1 });
    return gates.at;
}

static void run(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct ngram_embedding *ngram = &ctx->block->ngram;
    struct devmem *rows = layer_look_up(ctx, ngram->table).at, *in[2];
    if (!rows)
        return;
    layer_project_all(ctx, layer_input(ctx, rows), (struct linear[]){ ngram->key, ngram->value }, COUNT(in), in);
    struct devmem *gates = find_gates(ctx, in[0]);

    int width = model_residual_width(engine->model);
    struct strided gated = { in[0], width };
    struct elementwise_op add = { .width = width, gated, .out = { ctx->out, width }, .scale = ctx->scale, .add = true };
    layer_clear(ctx, gated.at, width);
    streams_add(ctx, in[1], gates, 1, gated.at);
    layer_elementwise(ctx, add);

    struct segment segments[MAX_BATCH_SEGMENTS];
    struct conv_op conv = {
        ngram->conv, gated, segments, layer_segments(ctx, segments), engine->weights->places[ngram->kernel],
        .silu = true
    };
    layer_normalize(ctx, gated.at, ngram->conv_norm, model_streams(engine->model), gated.at);
    engine->backend->conv(engine->backend, &conv);
    layer_elementwise(ctx, add);
}

const struct mixer_kind mixer_ngram_embedding = {
    .needs = needs,
    .steps = { run },
    .state = &recurrent_state_kind,
    .state_shape = state_shape,
    .table = table,
};
