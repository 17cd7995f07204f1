/* The helpers that mixer.h declares for the steps of a block. */
#include "engine/layers/mixer.h"

struct devmem *layer_scratch(struct layer_ctx *ctx, size_t floats)
{
    struct devmem *taken = ctx->scratch;
    ctx->scratch = devmem_at(taken, roundup(ctx->input.rows * floats * sizeof(float), 64));
    return taken;
}

struct input layer_input(const struct layer_ctx *ctx, struct devmem *x)
{
    return (struct input){ x, ctx->input.rows, ctx->input.workspace };
}

struct devmem *layer_project(struct layer_ctx *ctx, struct input input, struct linear linear)
{
    struct engine *engine = ctx->pass->engine;
    struct matrix matrix = weights_matrix(engine->weights, linear);
    struct devmem *out = layer_scratch(ctx, matrix.rows);
    engine->backend->matmul(engine->backend, &(struct matmul_op){ input, 1, { matrix }, { out }, .scale = 1 });
    return out;
}

void layer_elementwise(const struct layer_ctx *ctx, struct elementwise_op op)
{
    op.rows = ctx->input.rows;
    ctx->pass->engine->backend->elementwise(ctx->pass->engine->backend, &op);
}

void layer_clear(const struct layer_ctx *ctx, struct devmem *x, int width)
{
    layer_elementwise(ctx, (struct elementwise_op){ .width = width, .out = { x, width }, .scale = 0 });
}

void layer_add(const struct layer_ctx *ctx, struct devmem *x, struct linear linear)
{
    struct engine *engine = ctx->pass->engine;
    struct matmul_op op = {
        .input = layer_input(ctx, x),
        .count = 1,
        .matrices = { weights_matrix(engine->weights, linear) },
        .outs = { ctx->out },
        .scale = ctx->scale,
        .add = true,
    };
    engine->backend->matmul(engine->backend, &op);
}

void layer_add_mlp(struct layer_ctx *ctx, struct input input, const struct mlp *mlp)
{
    struct engine *engine = ctx->pass->engine;
    struct mlp_op op = {
        .input = input,
        .mlp = weights_mlp(engine->weights, mlp),
        .scale = ctx->scale,
        .hidden = layer_scratch(ctx, mlp->intermediate_size),
        .out = ctx->out,
    };
    engine->backend->mlp(engine->backend, &op);
}
