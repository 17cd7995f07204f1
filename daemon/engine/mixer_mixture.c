/* A mixture of experts. The choices stay on the device, and the kernels find each expert through its block's table.
 * Routing is a step of its own, since only after it is it known which experts the block needs. */
#include "engine/mixer.h"

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct mixture *mixture = &block->mixture;
    size_t active = mixture->routing.active, outer = mixture->outer;
    size_t experts = mixture->shared.width + 2 * outer + active * (mixture->width + outer);
    return (struct needs){
        .scratch = MAX((size_t)mixture->count, experts),
        .spare = MAX(active * spare_bytes(mixture->width), spare_bytes(MAX(mixture->shared.width, mixture->outer))),
        .carried = active * sizeof(struct choice) / sizeof(float),
    };
}

static void route(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct mixture *mixture = &turn->block->mixture;
    struct route_op op = {
        .input = turn->input,
        .router = weights_matrix(engine->weights, mixture->router),
        .routing = mixture->routing,
        .favour = engine->weights->places[mixture->favour],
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
    size_t active = mixture->routing.active;
    struct experts_op op = {
        .input = turn_input(turn, turn->input.normed),
        .experts = mixture->count,
        .active = mixture->routing.active,
        .shape = table->shape,
        .table = table->addresses,
        .choices = turn->pass->carried,
        .scale = turn->block->scale,
        .add = true,
        .out = turn->input.x,
    };
    if (mixture->shared.width)
        turn_add_mlp(turn, op.input, &mixture->shared);
    if (mixture->latent_in.matrix) {
        op.input.x = turn_project(turn, op.input, mixture->latent_in);
        op.out = turn_scratch(turn, mixture->outer);
        op.scale = 1;
        op.add = false;
    }
    op.hidden = turn_scratch(turn, active * mixture->width);
    op.results = turn_scratch(turn, active * mixture->outer);
    engine->backend->experts(engine->backend, &op);
    if (mixture->latent_out.matrix)
        turn_add(turn, op.out, mixture->latent_out);
    engine->expert_hits += active * turn->input.rows;
}

const struct mixer_kind mixer_mixture = { needs, { route, run_experts } };
