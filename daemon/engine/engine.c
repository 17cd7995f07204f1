#include "engine/mixer.h"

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

static size_t spare_size(const struct model *model)
{
    size_t bytes = spare_bytes(model->width);
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        bytes = MAX(bytes, mixer_of(block)->needs(model, block).spare);
    return BATCH_MAX_ROWS * bytes;
}

static size_t scratch_bytes(const struct model *model)
{
    size_t floats = (size_t)HEAD_MAX_ROWS * model->vocabulary;
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        floats = MAX(floats, BATCH_MAX_ROWS * mixer_of(block)->needs(model, block).scratch);
    return roundup(floats * sizeof(float), 64) + (size_t)MAX_SCRATCH_PARTS * 64 + spare_size(model);
}

static uint64_t fixed_bytes(const struct model *model)
{
    return weights_trunk_bytes(model) + scratch_bytes(model) +
           pass_bytes(model, BATCH_MAX_ROWS + HALF_PASS_ROWS + SHORT_PASS_ROWS);
}

struct appetite engine_bytes(const struct model *model)
{
    struct appetite experts = weights_expert_bytes(model);
    return (struct appetite){ fixed_bytes(model) + experts.least, fixed_bytes(model) + experts.most };
}

int engine_load(const struct model *model, struct account *account, uint64_t room, struct load_watch *watch,
                struct engine **ret, struct err *err)
{
    AUTO(engine) *engine = xcalloc(1, sizeof *engine);
    *engine = (struct engine){ model, account, account->ledger->backend, weights_expert_bytes(model) };
    engine->logits = xcalloc(model->vocabulary, sizeof *engine->logits);
    if (account_allocate(account, scratch_bytes(model), "working memory", &engine->scratch, err) < 0 ||
        weights_load(model, account, room - MIN(room, fixed_bytes(model)), watch, &engine->weights, err) < 0)
        return -1;
    engine->spare = devmem_at(engine->scratch.at, scratch_bytes(model) - spare_size(model));
    *ret = TAKE(engine);
    return 0;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    weights_free(engine->weights);
    account_release(engine->account, &engine->scratch);
    free(engine->logits);
    free(engine);
}

struct expert_status engine_experts(const struct engine *engine)
{
    return (struct expert_status){ engine->weights->expert_room, engine->expert_bytes, engine->expert_hits,
                                   engine->expert_misses };
}

void engine_resize(struct engine *engine, uint64_t room)
{
    struct err err;
    if (weights_resize(engine->weights, room, &err) < 0)
        return; /* it has what there was, which is enough to run */
}
