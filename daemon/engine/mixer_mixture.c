/* A mixture of experts. The choices stay on the device, and the kernels find each expert through its block's table.
 * Routing is a step of its own, since only after it is it known which experts the block needs. */
#include "engine/mixer.h"

static struct needs needs(const struct model *model, const struct block *block)
{
    const struct mixture *mixture = &block->mixture;
    size_t active = mixture->active;
    return (struct needs){ .scratch = MAX((size_t)mixture->count, active * (mixture->width + model->width)),
                           .carried = active * sizeof(struct choice) / sizeof(float) };
}

static void route(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct mixture *mixture = &turn->block->mixture;
    struct route_op op = {
        .input = turn->input,
        .router = weights_matrix(engine->weights, mixture->router),
        .active = mixture->active,
        .scores = turn_scratch(turn, mixture->count),
        .choices = turn->pass->carried,
    };
    engine->backend->route(engine->backend, &op);
}

static void run_experts(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct mixture *mixture = &turn->block->mixture;
    const struct expert_table *table = &engine->weights->tables[turn->pass->block];
    size_t active = mixture->active;
    struct experts_op op = {
        .x = turn->input.normed,
        .rows = turn->input.rows,
        .experts = mixture->count,
        .active = mixture->active,
        .shape = table->shape,
        .table = table->addresses,
        .choices = turn->pass->carried,
        .scale = turn->block->scale,
        .out = turn->input.x,
    };
    op.hidden = turn_scratch(turn, active * mixture->width);
    op.results = turn_scratch(turn, active * engine->model->width);
    engine->backend->experts(engine->backend, &op);
    engine->expert_hits += active * turn->input.rows;
}

const struct mixer_kind mixer_mixture = { needs, { route, run_experts } };
