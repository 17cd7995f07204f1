/* Gemma's per-layer embedding; model.h has the formula. */
#include "engine/layers/mixer.h"

#include <math.h>

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    return (struct needs){ 2 * (size_t)block->per_layer.size, workspace_bytes(block->per_layer.size) };
}

static int table(const struct block *block)
{
    return block->per_layer.table;
}

static void run(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct per_layer_embedding *own = &ctx->block->per_layer;
    int size = own->size;
    struct strided row = layer_look_up(ctx, own->table);
    if (!row.at)
        return;
    row.at = devmem_at(row.at, own->first * sizeof(float));
    struct strided sum = { layer_scratch(ctx, size), size };
    engine_matmul(engine, layer_input(ctx, ctx->pass->embedded), own->projection, sum.at,
                  1 / sqrtf((float)engine->model->hidden_size));
    struct normalize_op norm = { sum.at, sum.at, ctx->input.rows, size, weights_norm(engine->weights, own->norm) };
    engine->backend->normalize(engine->backend, &norm);
    layer_elementwise(
        ctx, (struct elementwise_op){ .width = size, row, .out = sum, .scale = sqrtf((float)size), .add = true });
    struct strided gate = { layer_project(ctx, ctx->input, own->gate), size };
    layer_elementwise(
        ctx, (struct elementwise_op){ .width = size, gate, sum, sum, UNARY_GELU_TANH, .scale = (float)M_SQRT1_2 });
    layer_add(ctx, sum.at, own->out);
}

const struct mixer_kind mixer_per_layer_embedding = { .needs = needs, .steps = { run }, .table = table };
