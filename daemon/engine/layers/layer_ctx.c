/* What the mixers' steps have in common. */
#include "engine/layers/mixer.h"

struct devmem *turn_scratch(struct turn *turn, size_t floats)
{
    struct devmem *taken = turn->scratch;
    turn->scratch = devmem_at(taken, roundup(turn->input.rows * floats * sizeof(float), 64));
    return taken;
}

struct input turn_input(const struct turn *turn, struct devmem *x)
{
    return (struct input){ x, turn->input.rows, turn->input.spare };
}

struct devmem *turn_project(struct turn *turn, struct input input, struct linear linear)
{
    struct engine *engine = turn->pass->engine;
    struct matrix matrix = weights_matrix(engine->weights, linear);
    struct devmem *out = turn_scratch(turn, matrix.rows);
    engine->backend->project(engine->backend, &(struct project_op){ input, 1, { matrix }, { out }, .scale = 1 });
    return out;
}

void turn_add(const struct turn *turn, struct devmem *x, struct linear linear)
{
    struct engine *engine = turn->pass->engine;
    struct project_op op = {
        turn_input(turn, x), 1,          { weights_matrix(engine->weights, linear) }, { turn->input.x },
        turn->block->scale,  .add = true
    };
    engine->backend->project(engine->backend, &op);
}

void turn_add_mlp(struct turn *turn, struct input input, const struct dense *dense)
{
    struct engine *engine = turn->pass->engine;
    struct mlp_op op = {
        .input = input,
        .mlp = weights_mlp(engine->weights, dense),
        .scale = turn->block->scale,
        .hidden = turn_scratch(turn, dense->width),
        .out = turn->input.x,
    };
    engine->backend->mlp(engine->backend, &op);
}
