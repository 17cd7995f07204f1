/* LFM2's gated short convolution. */
#include "engine/layers/mixer.h"
#include "engine/recurrent_state.h"

static struct state_shape state_shape(UNUSED const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ .page_bytes = conv_bytes(&block->conv.shape) };
}

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    return (struct needs){ .scratch = 4 * (size_t)block->conv.shape.channels };
}

static void run(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct short_conv *conv = &ctx->block->conv;
    int width = conv->shape.channels;
    struct devmem *in = layer_project(ctx, ctx->input, conv->in);
    struct strided b = { in, 3 * width }, c = { devmem_at(in, width * sizeof(float)), 3 * width },
                   x = { devmem_at(c.at, width * sizeof(float)), 3 * width };
    struct segment segments[MAX_BATCH_SEGMENTS];
    struct conv_op op = {
        .shape = conv->shape,
        .x = { layer_scratch(ctx, width), width },
        .segments = segments,
        .segment_count = layer_segments(ctx, segments),
        .kernel = engine->weights->places[conv->kernel],
        .bias = engine->weights->places[conv->kernel_bias],
    };
    layer_elementwise(ctx, (struct elementwise_op){ .width = width, b, x, op.x, .scale = 1 });
    engine->backend->conv(engine->backend, &op);
    layer_elementwise(ctx, (struct elementwise_op){ .width = width, c, op.x, op.x, .scale = 1 });
    layer_add(ctx, op.x.at, conv->out);
}

const struct mixer_kind mixer_short_conv = {
    .needs = needs,
    .steps = { run },
    .state = &recurrent_state_kind,
    .state_shape = state_shape,
};
