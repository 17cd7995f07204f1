/* A mixture of experts. While all of a block's are in memory the choices stay on the device. Otherwise they are run in
 * rounds, each expert into its own results, which are summed at the end: so the bits do not depend on what was there,
 * unless the host computes some for a GPU. */
#include "engine/layers/mixer.h"
#include "engine/memory/expert_prefetch.h"

/* What the steps leave for one another, in floats for each row. */
enum { CHOICES, RESULTS, LATENT_IN, LATENT_OUT, PARTS };

/* A batch with this many rows, beyond one for each sequence, is taken for a prompt. */
enum { PROMPT_ROWS = 16 };

static size_t carried_before(const struct mixture *mixture, int part)
{
    size_t active = mixture->routing.active, latent = mixture->latent_in.matrix ? mixture->outer : 0, floats = 0;
    const size_t sizes[PARTS] = { active * sizeof(struct choice) / sizeof(float), active * mixture->outer, latent,
                                  latent };
    while (part--)
        floats += sizes[part];
    return floats;
}

static struct devmem *carried(const struct turn *turn, int part)
{
    return devmem_at(turn->pass->carried,
                     turn->pass->capacity * sizeof(float) * carried_before(&turn->block->mixture, part));
}

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct mixture *mixture = &block->mixture;
    size_t active = mixture->routing.active;
    return (struct needs){
        .scratch = MAX((size_t)MAX(mixture->count, mixture->shared.width), active * mixture->width),
        .spare = MAX(active * spare_bytes(mixture->width), spare_bytes(MAX(mixture->shared.width, mixture->outer))),
        .carried = carried_before(mixture, PARTS),
    };
}

static struct expert_table *table_of(const struct turn *turn)
{
    return &turn->pass->engine->weights->tables[turn->pass->block];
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
        .choices = carried(turn, CHOICES),
    };
    engine->backend->route(engine->backend, &op);
}

static void run_trunk(struct turn *turn)
{
    struct engine *engine = turn->pass->engine;
    const struct mixture *mixture = &turn->block->mixture;
    struct input input = turn_input(turn, turn->input.normed);
    if (mixture->shared.width)
        turn_add_mlp(turn, input, &mixture->shared);
    struct project_op op = {
        input, 1, { weights_matrix(engine->weights, mixture->latent_in) }, { carried(turn, LATENT_IN) }, 1
    };
    if (mixture->latent_in.matrix)
        engine->backend->project(engine->backend, &op);
}

/* With no table and no `out`. */
static struct experts_op describe_experts(struct turn *turn)
{
    const struct mixture *mixture = &turn->block->mixture;
    bool latent = mixture->latent_in.matrix;
    return (struct experts_op){
        .input = turn_input(turn, latent ? carried(turn, LATENT_IN) : turn->input.normed),
        .experts = mixture->count,
        .active = mixture->routing.active,
        .shape = table_of(turn)->shape,
        .choices = carried(turn, CHOICES),
        .scale = latent ? 1 : turn->block->scale,
        .add = !latent,
        .hidden = turn_scratch(turn, (size_t)mixture->routing.active * mixture->width),
        .results = carried(turn, RESULTS),
    };
}

/* Runs the experts that are listed at `addresses`, if any, and sums all results if they are the last. */
static void run_listed(struct turn *turn, struct experts_op op, struct devmem *addresses, bool last)
{
    struct backend *backend = turn->pass->engine->backend;
    const struct mixture *mixture = &turn->block->mixture;
    bool latent = mixture->latent_in.matrix;
    op.table = addresses;
    if (last)
        op.out = latent ? carried(turn, LATENT_OUT) : turn->input.x;
    backend->experts(backend, &op);
    if (latent && last)
        turn_add(turn, op.out, mixture->latent_out);
}

static void begin_rounds(struct turn *turn, const struct experts_op *op)
{
    struct pass *pass = turn->pass;
    struct engine *engine = pass->engine;
    int choices = op->input.rows * op->active;
    if (!pass->choices)
        pass->choices = xcalloc((size_t)pass->capacity * MAX_ACTIVE_EXPERTS, sizeof *pass->choices);
    engine->backend->download(engine->backend, pass->choices, op->choices, choices * sizeof *pass->choices);
    bool prompt = pass->rows - pass->feed_count >= PROMPT_ROWS;
    int misses = rounds_begin(&pass->rounds, table_of(turn), pass->choices, pass->rows, prompt);
    engine->expert_hits += choices - misses;
    engine->expert_misses += misses;
    assist_take(&engine->assistant, &pass->rounds, engine->backend, op);
}

/* For the first round, when the device has just been waited for, and what the round needs is pinned. */
static void promote(struct expert_table *table, const struct assistant *assistant)
{
    for (int i = 0; i < assistant->count; i++)
        promotion_consider(table, assistant->experts[i].expert);
    if (table->shelf)
        promotion_complete(table);
    promotion_start(table);
}

static void run_round(struct turn *turn, struct experts_op op)
{
    struct engine *engine = turn->pass->engine;
    struct expert_table *table = table_of(turn);
    struct rounds *rounds = &turn->pass->rounds;
    bool first = !rounds->left_count;
    if (first)
        begin_rounds(turn, &op);
    bool assisted = engine->assistant.count > 0, failed = rounds_next(rounds, turn->err) < 0; /* never the first */
    turn->progress = failed ? PASS_FAILED : rounds->present_count || assisted ? PASS_GOING : PASS_WAITING;
    turn->again = rounds->left_count > 0;
    if (first)
        promote(table, &engine->assistant);
    if (turn->progress != PASS_GOING)
        return;

    if (rounds->present_count) {
        expert_table_list(table, rounds->present, rounds->present_count);
        run_listed(turn, op, table->addresses, !turn->again && !assisted);
    }
    if ((assisted || turn->again) && engine->backend->submit) /* so that it computes meanwhile */
        engine->backend->submit(engine->backend);
    if (assisted)
        assist_run(&engine->assistant, engine->backend, &op, turn->pass->choices);
    if (assisted && !turn->again)
        run_listed(turn, op, NULL, true);
    if (!turn->again)
        rounds_end(rounds);
}

static void run_experts(struct turn *turn)
{
    struct expert_table *table = table_of(turn);
    struct experts_op op = describe_experts(turn);
    promotion_poll(table, 0);
    if (turn->pass->rounds.left_count || table->ready_count < table->mixture->count) {
        run_round(turn, op);
        return;
    }
    expert_table_list_all(table);
    run_listed(turn, op, table->addresses, true);
    turn->pass->engine->expert_hits += op.input.rows * op.active;
}

const struct mixer_kind mixer_mixture = { needs, { route, run_trunk, run_experts } };
