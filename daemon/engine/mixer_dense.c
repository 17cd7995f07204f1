/* A gated MLP. */
#include "engine/mixer.h"

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    return (struct needs){ block->dense.width };
}

static void run(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct dense *dense = &turn->block->dense;
    struct mlp_op op = {
        .input = turn->input,
        .mlp.gate = weights_matrix(engine->weights, dense->gate),
        .mlp.up = weights_matrix(engine->weights, dense->up),
        .mlp.down = weights_matrix(engine->weights, dense->down),
        .scale = turn->block->scale,
        .hidden = turn_scratch(turn, dense->width),
        .out = turn->input.x,
    };
    engine->backend->mlp(engine->backend, &op);
}

const struct mixer_kind mixer_dense = { needs, { run } };
