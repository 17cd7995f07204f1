#include "executor/runner.h"

int runner_load(struct runner *runner, const struct placement *placement, struct load_watch *watch, struct engine **ret,
                struct err *err)
{
    struct engine *engine = NULL;
    int status = engine_load(runner->profile->model, placement, watch, &engine, err);
    for (enum lane lane = 0; lane < LANE_MEDIA && status == 0; lane++)
        status = pass_new(engine, lane_rows(lane), &runner->batches[lane].pass, err);
    if (status < 0)
        runner_unload(runner, engine);
    else
        *ret = engine;
    return status;
}

void runner_unload(struct runner *runner, struct engine *engine)
{
    while (extras_shrink(&runner->extras))
        continue;
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        pass_free(TAKE(runner->batches[lane].pass));
    engine_free(engine);
}

bool runner_resize(struct runner *runner)
{
    const struct account *context = runner->extras.account.whole;
    uint64_t before = context->used;
    while (before - context->used < runner->resize.forget &&
           (extras_shrink(&runner->extras) || prompt_cache_shrink(&runner->cache, UINT64_MAX) ||
            percepts_shrink(&runner->percepts)))
        continue;
    if (runner->resize.expert_room != UINT64_MAX) /* they are for a model that is whole */
        extras_drop_mtp(&runner->extras);
    runner->resize.forget = 0;
    return runner->resize.expert_room != UINT64_MAX && engine_resize(runner->engine, runner->resize.expert_room);
}

bool runner_pare_down(struct runner *runner)
{
    enum { PART = 32 };
    struct engine *engine = runner->engine;
    uint64_t room = engine_experts(engine).room;
    engine_resize(engine, room - howmany(room, PART));
    return engine_experts(engine).room < room;
}

bool runner_give_way(struct runner *runner, uint64_t expendable_before)
{
    enum { CACHE_PART = 4 }; /* of the experts' room, that sequences may take from them */
    if (extras_shrink(&runner->extras))
        return true;
    struct expert_status experts = engine_experts(runner->engine);
    bool elastic = experts.room < experts.bytes.most;
    if (elastic && state_pool_bytes(runner->states) < experts.room / CACHE_PART && runner_pare_down(runner))
        return true;
    return prompt_cache_shrink(&runner->cache, expendable_before) ||
           (expendable_before == UINT64_MAX && percepts_shrink(&runner->percepts));
}
