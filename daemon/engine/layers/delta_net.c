/* Gated DeltaNet. */
#include "engine/layers/mixer.h"
#include "engine/recurrent_state.h"

static struct state_shape state_shape(UNUSED const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ .page_bytes = delta_bytes(&block->delta.shape) };
}

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    const struct delta_shape *shape = &block->delta.shape;
    return (struct needs){ (size_t)delta_conv(shape).channels + 2 * (size_t)(delta_width(shape) + shape->value_heads),
                           workspace_bytes(delta_width(shape)) };
}

static void run(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct delta_net *delta = &ctx->block->delta;
    struct segment segments[MAX_BATCH_SEGMENTS];
    struct devmem *in[4];
    layer_project_all(ctx, ctx->input, (struct linear[]){ delta->qkv, delta->z, delta->b, delta->a }, COUNT(in), in);
    struct delta_op op = {
        .shape = delta->shape,
        .qkv = in[0],
        .z = in[1],
        .b = in[2],
        .a = in[3],
        .out = layer_scratch(ctx, delta_width(&delta->shape)),
        .segments = segments,
        .segment_count = layer_segments(ctx, segments),
        .kernel = engine->weights->places[delta->kernel],
        .A_log = engine->weights->places[delta->A_log],
        .dt_bias = engine->weights->places[delta->dt_bias],
        .norm = weights_norm(engine->weights, delta->norm),
        .sigmoid_gate = delta->sigmoid_gate,
    };
    engine->backend->delta(engine->backend, &op);
    layer_add(ctx, op.out, delta->out);
}

const struct mixer_kind mixer_delta_net = {
    .needs = needs,
    .steps = { run },
    .state = &recurrent_state_kind,
    .state_shape = state_shape,
};
