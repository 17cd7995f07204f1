/* A mixture of experts. The choices stay on the device, and the kernels find each expert through its block's table. */
#include "engine/mixer.h"

enum { CHOICE_FLOATS = sizeof(struct choice) / sizeof(float) };

static size_t scratch_floats(const struct model *model, const struct block *block)
{
    const struct mixture *mixture = &block->mixture;
    return mixture->count + (size_t)mixture->active * (CHOICE_FLOATS + mixture->width + model->width);
}

static void run(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct mixture *mixture = &turn->block->mixture;
    const struct expert_table *table = &engine->weights->tables[turn->index];
    size_t active = mixture->active;

    struct route_op route = { turn->input, weights_matrix(engine->weights, mixture->router), mixture->active };
    route.scores = turn_scratch(turn, mixture->count);
    route.choices = turn_scratch(turn, active * CHOICE_FLOATS);
    engine->backend->route(engine->backend, &route);

    struct experts_op experts = {
        .x = turn->input.normed,
        .rows = turn->input.rows,
        .experts = mixture->count,
        .active = mixture->active,
        .shape = table->shape,
        .table = table->addresses,
        .choices = route.choices,
        .scale = turn->block->scale,
        .out = turn->input.x,
    };
    experts.hidden = turn_scratch(turn, active * mixture->width);
    experts.results = turn_scratch(turn, active * engine->model->width);
    engine->backend->experts(engine->backend, &experts);
    engine->expert_hits += active * turn->input.rows;
}

const struct mixer_kind mixer_mixture = { scratch_floats, run };
