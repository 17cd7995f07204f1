#include "engine/layers/residual.h"

/* Parallel branches are summed apart, because each must read the streams as they were before the first. */
static struct devmem *branch_target(const struct pass *pass, const struct block *block)
{
    return block->parallel || block_follows_branch(pass->engine->model, block) ? pass->sum : pass->x;
}

/* Divides by the number of streams, as a gate and a mix both do. */
static void project_streams(const struct layer_ctx *ctx, struct input input, struct linear linear, struct devmem *out)
{
    struct engine *engine = ctx->pass->engine;
    engine_matmul(engine, input, linear, out, 1 / (float)model_streams(engine->model));
}

static struct strided stream_at(const struct model *model, struct devmem *streams, int index)
{
    return (struct strided){ devmem_at(streams, sizeof(float) * index * model->hidden_size),
                             model_residual_width(model) };
}

void streams_add(const struct layer_ctx *ctx, struct devmem *x, struct devmem *gates, float scale, struct devmem *out)
{
    const struct model *model = ctx->pass->engine->model;
    for (int i = 0; i < model_streams(model); i++) {
        struct elementwise_op op = {
            .width = model->hidden_size,
            .x = { gates ? devmem_at(gates, i * sizeof(float)) : NULL, model_streams(model) },
            .y = { x, model->hidden_size },
            .out = stream_at(model, out, i),
            .unary = gates ? UNARY_SIGMOID : UNARY_IDENTITY,
            .broadcast = true,
            .scale = scale,
            .add = true,
        };
        layer_elementwise(ctx, op);
    }
}

struct needs streams_mix_needs(const struct model *model, const struct stream_mix *mix)
{
    int width = mix->rank ? model_residual_width(model) : 0;
    return (struct needs){ .scratch = 2 * (size_t)width + mix->rank,
                           .workspace = workspace_bytes(MAX(width, mix->rank)) };
}

struct devmem *streams_mix(struct layer_ctx *ctx, struct devmem *x, struct rms_norm norm, const struct stream_mix *mix)
{
    const struct model *model = ctx->pass->engine->model;
    struct devmem *normed = layer_scratch(ctx, model_residual_width(model));
    struct strided low = { layer_scratch(ctx, mix->rank), mix->rank };
    layer_normalize(ctx, x, norm, model_streams(model), normed);
    project_streams(ctx, layer_input(ctx, normed), mix->down, low.at);
    layer_elementwise(ctx, (struct elementwise_op){ .width = mix->rank, low, low, low, UNARY_SIGMOID, .scale = 1 });
    struct devmem *gates = layer_project(ctx, layer_input(ctx, low.at), mix->up);
    for (int i = 0; i < model_streams(model); i++) {
        struct elementwise_op op = {
            .width = model->hidden_size,
            .x = stream_at(model, gates, i),
            .y = stream_at(model, normed, i),
            .out = { ctx->pass->normed, model->hidden_size },
            .unary = UNARY_SIGMOID,
            .scale = 1 / (float)model_streams(model),
            .add = i > 0,
        };
        layer_elementwise(ctx, op);
    }
    return normed;
}

struct layer_ctx block_ctx(struct pass *pass, struct err *err)
{
    struct engine *engine = pass->engine;
    const struct block *block = &engine->model->blocks[pass->block];
    struct input input = { pass->x, pass->rows, engine->workspace, weights_norm(engine->weights, block->norm),
                           pass->normed };
    if (block->mix.rank)
        input = (struct input){ pass->normed, pass->rows, engine->workspace, .normed = pass->normed };
    return (struct layer_ctx){
        .pass = pass,
        .block = block,
        .input = input,
        .out = block_is_fused(block) ? branch_target(pass, block) : pass->branch,
        .scale = block_is_fused(block) ? block->scale : 1,
        .scratch = engine->scratch.at,
        .err = err,
    };
}

void block_begin(struct layer_ctx ctx)
{
    const struct pass *pass = ctx.pass;
    const struct block *block = ctx.block;
    if (block->parallel && !block_follows_branch(pass->engine->model, block))
        layer_clear(&ctx, pass->sum, model_residual_width(pass->engine->model));
    if (!block_is_fused(block))
        layer_clear(&ctx, pass->branch, pass->engine->model->hidden_size);
    struct input normed =
        block->mix.rank ? layer_input(&ctx, streams_mix(&ctx, pass->x, block->norm, &block->mix)) : ctx.input;
    if (block->gate.matrix)
        project_streams(&ctx, normed, block->gate, pass->gates);
}

void block_end(struct layer_ctx ctx)
{
    const struct pass *pass = ctx.pass;
    const struct block *block = ctx.block;
    const struct model *model = pass->engine->model;
    if (!block_is_fused(block)) {
        layer_normalize(&ctx, pass->branch, block->post_norm, 1, pass->branch);
        streams_add(&ctx, pass->branch, block->gate.matrix ? pass->gates : NULL, block->scale,
                    branch_target(pass, block));
    }
    int width = model_residual_width(model);
    struct strided x = { pass->x, width }, sum = { pass->sum, width },
                   scale = { pass->engine->weights->places[block->stream_scale] };
    if (block_follows_branch(model, block) && !block->parallel) {
        layer_normalize(&ctx, pass->sum, block->sum_norm, model_streams(model), pass->sum);
        layer_elementwise(&ctx, (struct elementwise_op){ .width = width, sum, .out = x, .scale = 1, .add = true });
    }
    if (block->stream_scale)
        layer_elementwise(&ctx, (struct elementwise_op){ .width = width, scale, x, x, .broadcast = true, .scale = 1 });
}
