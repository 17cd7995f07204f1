/* Mamba-2. */
#include "engine/layers/mixer.h"
#include "engine/recurrent_state.h"

static struct state_shape state_shape(const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ .page_bytes = backend->scan_bytes(backend, &block->mamba.shape) };
}

static int input_width(const struct scan_shape *shape)
{
    return scan_width(shape) + scan_convolved(shape) + shape->heads;
}

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    const struct scan_shape *shape = &block->mamba.shape;
    return (struct needs){ (size_t)input_width(shape) + scan_width(shape), workspace_bytes(scan_width(shape)) };
}

static void run(struct layer_ctx *ctx)
{
    const struct pass *pass = ctx->pass;
    const struct weights *weights = pass->engine->weights;
    const struct mamba *mamba = &ctx->block->mamba;
    struct segment segments[MAX_BATCH_SEGMENTS];
    struct scan_op op = {
        .shape = mamba->shape,
        .segments = segments,
        .segment_count = layer_segments(ctx, segments),
        .kernel = weights->places[mamba->kernel],
        .kernel_bias = weights->places[mamba->kernel_bias],
        .A_log = weights->places[mamba->A_log],
        .D = weights->places[mamba->D],
        .dt_bias = weights->places[mamba->dt_bias],
        .dt_min = mamba->dt_min,
        .dt_max = mamba->dt_max,
        .norm = weights_norm(weights, mamba->norm),
    };
    op.x = layer_project(ctx, ctx->input, mamba->in);
    op.out = layer_scratch(ctx, scan_width(&mamba->shape));
    pass->engine->backend->scan(pass->engine->backend, &op);
    layer_add(ctx, op.out, mamba->out);
}

const struct mixer_kind mixer_mamba = {
    .needs = needs,
    .steps = { run },
    .state = &recurrent_state_kind,
    .state_shape = state_shape,
};
