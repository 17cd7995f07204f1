/* A dense MLP. */
#include "engine/layers/mixer.h"

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    return (struct needs){ block->mlp.intermediate_size, workspace_bytes(block->mlp.intermediate_size) };
}

static void run(struct layer_ctx *ctx)
{
    layer_add_mlp(ctx, ctx->input, &ctx->block->mlp);
}

const struct mixer_kind mixer_dense = { .needs = needs, .steps = { run } };
