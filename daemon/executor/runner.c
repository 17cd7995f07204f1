#include "executor/runner.h"

int runner_load(struct runner *runner, const struct placement *placement, struct load_progress *progress,
                struct engine **ret, struct err *err)
{
    struct engine *engine = NULL;
    int status = engine_load(runner->info->model, placement, progress, &engine, err);
    for (enum batch_class kind = 0; kind < BATCH_LONG_PREFILL && status == 0; kind++)
        status = pass_new(engine, batch_class_rows(kind), &runner->batches[kind].pass, err);
    if (status < 0)
        runner_unload(runner, engine);
    else
        *ret = engine;
    return status;
}

void runner_unload(struct runner *runner, struct engine *engine)
{
    while (aux_weights_shrink(&runner->aux))
        continue;
    for (enum batch_class kind = 0; kind < BATCH_CLASS_COUNT; kind++)
        pass_free(TAKE(runner->batches[kind].pass));
    engine_free(engine);
}

bool runner_resize(struct runner *runner)
{
    const struct account *context = runner->aux.account.whole;
    uint64_t before = context->used;
    while (before - context->used < runner->resize.forget &&
           (prefix_cache_drop_spare(&runner->cache, UINT64_MAX) || aux_weights_shrink(&runner->aux) ||
            prefix_cache_shrink(&runner->cache, UINT64_MAX) || encoder_cache_shrink(&runner->encoder_cache)))
        continue;
    if (runner->resize.expert_capacity != UINT64_MAX) /* MTP heads need every expert in memory */
        aux_weights_drop_mtp(&runner->aux);
    runner->resize.forget = 0;
    return runner->resize.expert_capacity != UINT64_MAX &&
           engine_resize(runner->engine, runner->resize.expert_capacity);
}

bool runner_shrink_experts(struct runner *runner)
{
    enum { PART = 32 };
    struct engine *engine = runner->engine;
    uint64_t room = engine_experts(engine).room;
    engine_resize(engine, room - howmany(room, PART));
    return engine_experts(engine).room < room;
}

bool runner_free_some(struct runner *runner, uint64_t expendable_before)
{
    enum { CACHE_PART = 4 }; /* sequences may take memory from experts until they have this part of the experts' own */
    if (prefix_cache_drop_spare(&runner->cache, expendable_before) || aux_weights_shrink(&runner->aux))
        return true;
    struct expert_status experts = engine_experts(runner->engine);
    bool partial = experts.room < experts.bytes.max;
    if (partial && state_pool_bytes(runner->states) < experts.room / CACHE_PART && runner_shrink_experts(runner))
        return true;
    return prefix_cache_shrink(&runner->cache, expendable_before) ||
           (expendable_before == UINT64_MAX && encoder_cache_shrink(&runner->encoder_cache));
}
