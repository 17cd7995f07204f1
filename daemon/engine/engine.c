#include "engine/layers/mixer.h"

const struct mixer_kind *mixer_of(const struct block *block)
{
    static const struct mixer_kind *const kinds[MIXER_COUNT] = {
        [MIXER_ATTENTION] = &mixer_attention,
        [MIXER_DENSE] = &mixer_dense,
        [MIXER_MIXTURE] = &mixer_mixture,
        [MIXER_MAMBA] = &mixer_mamba,
    };
    return kinds[block->mixer];
}

/* On a GPU, the experts that one call may stow: some 50 ms of copying. */
enum { STOWED_AT_ONCE = 256 << 20 };

static size_t spare_size(struct portion portion)
{
    size_t bytes = spare_bytes(portion.model->width);
    EACH_BLOCK (block, portion)
        bytes = MAX(bytes, mixer_of(block)->needs(portion.model, block).spare);
    return BATCH_MAX_ROWS * bytes;
}

static size_t scratch_bytes(struct portion portion)
{
    if (portion.first == portion.end)
        return 0;
    size_t floats = portion_has_head(portion) ? (size_t)HEAD_MAX_ROWS * portion.model->vocabulary : 0;
    EACH_BLOCK (block, portion)
        floats = MAX(floats, BATCH_MAX_ROWS * mixer_of(block)->needs(portion.model, block).scratch);
    return roundup(floats * sizeof(float), 64) + (size_t)MAX_SCRATCH_PARTS * 64 + spare_size(portion);
}

static uint64_t fixed_bytes(struct portion portion)
{
    return weights_trunk_bytes(portion) + scratch_bytes(portion) +
           pass_bytes(portion, BATCH_MAX_ROWS + HALF_PASS_ROWS + SHORT_PASS_ROWS);
}

struct appetite engine_bytes(struct portion portion)
{
    struct appetite experts = weights_expert_bytes(portion);
    return (struct appetite){ fixed_bytes(portion) + experts.least, fixed_bytes(portion) + experts.most };
}

int engine_begin(struct portion portion, const struct placement *placement, struct load_watch *watch,
                 struct engine **ret, struct err *err)
{
    struct account *account = placement->account;
    struct engine *engine = *ret = xcalloc(1, sizeof *engine);
    *engine =
        (struct engine){ portion.model, portion, account, account->ledger->backend, weights_expert_bytes(portion) };
    engine->logits = xcalloc(portion.model->vocabulary, sizeof *engine->logits);
    uint64_t expert_room = placement->room - MIN(placement->room, fixed_bytes(portion));
    if (account_allocate(account, scratch_bytes(portion), "working memory", &engine->scratch, err) < 0)
        return -1;
    if (engine->scratch.at)
        engine->spare = devmem_at(engine->scratch.at, engine->scratch.size - spare_size(portion));
    return weights_begin(portion, account, placement->shelf, expert_room, watch, &engine->weights, err);
}

static int load_portion(struct portion portion, const struct placement *placement, struct load_watch *watch,
                        struct engine **ret, struct err *err)
{
    return engine_begin(portion, placement, watch, ret, err) < 0 ? -1 : weights_await((*ret)->weights, -1, err);
}

int engine_load(const struct model *model, const struct placement *placement, struct load_watch *watch,
                struct engine **ret, struct err *err)
{
    AUTO(engine) *engine = NULL;
    if (load_portion(portion_from(model, placement->host_stages), placement, watch, &engine, err) < 0)
        return -1;
    struct placement front = { placement->host, placement->host_room };
    if (placement->host_stages &&
        load_portion(portion_before(model, placement->host_stages), &front, watch, &engine->front, err) < 0)
        return -1;
    struct assistant *assistant = &engine->assistant;
    struct err ignored; /* without room for that, misses are copied */
    if (placement->host_assists &&
        account_allocate(placement->host, assist_bytes(engine->portion), "experts", &assistant->memory, &ignored) == 0)
        assistant->account = placement->host;
    *ret = TAKE(engine);
    return 0;
}

void engine_stow(struct engine *engine, struct load_watch *watch)
{
    if (engine->weights->shelf)
        weights_stow(engine->weights, watch);
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    engine_free(engine->front);
    weights_free(engine->weights);
    account_release(engine->assistant.account, &engine->assistant.memory);
    account_release(engine->account, &engine->scratch);
    free(engine->logits);
    free(engine);
}

struct expert_status engine_experts(const struct engine *engine)
{
    return (struct expert_status){ engine->weights->expert_room, engine->expert_bytes, engine->expert_hits,
                                   engine->expert_misses };
}

bool engine_resize(struct engine *engine, uint64_t room)
{
    struct weights *weights = engine->weights;
    uint64_t before = weights->expert_room, step = weights->shelf ? before - MIN(before, STOWED_AT_ONCE) : 0;
    struct err ignored; /* it keeps what there was, which is enough to run */
    return weights_resize(weights, MAX(room, step), &ignored) == 0 && weights->expert_room < before &&
           weights->expert_room > room && step > room;
}

int engine_check(const struct engine *engine, struct err *err)
{
    const char *fault = engine->backend->fault ? engine->backend->fault(engine->backend) : NULL;
    return fault ? err_set(err, ERR_INTERRUPTED, "the GPU failed: %s", fault) : 0;
}
