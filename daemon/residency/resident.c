#include "residency/resident.h"

#include <assert.h>

static bool has_weights(enum resident_state state)
{
    return state == RESIDENT_READY || state == RESIDENT_DRAINING;
}

static enum resident_state state_after_work(const struct resident *resident)
{
    switch (resident->state) {
    case RESIDENT_OPENING:
        return resident->opened ? RESIDENT_OPENED : RESIDENT_NEW;
    case RESIDENT_UNPACKING:
        return RESIDENT_UNLOADED;
    case RESIDENT_LOADING:
        return resident->loaded ? RESIDENT_READY : resident->state_before_load;
    default:
        assert(resident->state == RESIDENT_EVICTING);
        return RESIDENT_EVICTED;
    }
}

static void enter(struct resident *resident, enum resident_state state)
{
    /* The executor may be reading `engine`, but not while the model gains or loses its weights. */
    if (has_weights(state) != has_weights(resident->state))
        resident->runner.engine = has_weights(state) ? resident->loaded : NULL;
    resident->state = state;
}

static void begin_work(struct resident *resident, enum resident_state state)
{
    assert(!resident_is_changing(resident));
    enter(resident, state);
}

void resident_transition(struct resident *resident, enum resident_event event)
{
    switch (event) {
    case ON_OPEN:
        begin_work(resident, RESIDENT_OPENING);
        break;
    case ON_UNPACK:
        begin_work(resident, RESIDENT_UNPACKING);
        break;
    case ON_LOAD:
        resident->state_before_load = resident->state;
        begin_work(resident, RESIDENT_LOADING);
        break;
    case ON_EVICT:
        begin_work(resident, RESIDENT_EVICTING);
        break;
    case ON_FREE:
        resident->service = MAX(resident->service, RESIDENT_RETIRED);
        begin_work(resident, RESIDENT_FREEING);
        break;
    case ON_WORK_DONE:
        enter(resident, state_after_work(resident));
        break;
    case ON_PUBLISH:
        enter(resident, RESIDENT_UNLOADED);
        break;
    case ON_DRAIN:
    case ON_KEEP:
        if (has_weights(resident->state))
            enter(resident, event == ON_DRAIN ? RESIDENT_DRAINING : RESIDENT_READY);
        break;
    case ON_RESIZE:
    case ON_RESIZE_DONE:
        resident->resizing = event == ON_RESIZE;
        break;
    case ON_SUSPEND:
        resident->reload_on_resume |= resident->pinned && has_weights(resident->state);
        break;
    case ON_REFUSE:
        resident->reload_on_resume = false;
        break;
    case ON_RETIRE:
        resident->service = MAX(resident->service, RESIDENT_RETIRED);
        break;
    case ON_ABORT:
        resident->service = RESIDENT_ABORTED;
        break;
    }
}

void resident_reset_demand(struct resident *resident)
{
    bool suspended = resident->residency->suspended;
    resident->reload_on_resume &= !resident_is_retired(resident) && (suspended || !has_weights(resident->state));
    resident->demand = (struct resident_demand){
        .wants_weights = resident->reload_on_resume && !suspended,
        .tokens_wanted = resident->reload_on_resume,
    };
}

bool resident_is_changing(const struct resident *resident)
{
    enum resident_state state = resident->state;
    return resident->resizing || state == RESIDENT_OPENING || state == RESIDENT_UNPACKING ||
           state == RESIDENT_LOADING || state == RESIDENT_EVICTING || state == RESIDENT_FREEING;
}

const char *resident_state_name(const struct resident *resident)
{
    if (has_weights(resident->state)) {
        bool draining = resident->state == RESIDENT_DRAINING && !resident->pinned;
        return draining || resident_is_retired(resident) || resident->demand.wants_new_split ? "leaving" : "ready";
    }
    if (resident->blocked)
        return "waiting";
    if (!resident->info || resident->demand.wants_weights)
        return "loading";
    if (resident->state == RESIDENT_EVICTING && resident->offloaded)
        return "leaving";
    if (offloaded_model_bytes(resident->offloaded) > 0)
        return "standby";
    return resident->runner.cache.count > 0 ? "cache" : "tokenizer";
}

bool residency_is_freeing(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->state == RESIDENT_FREEING)
            break;
    return resident != NULL;
}

bool residency_is_at_work(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->holders > 0 || resident->state == RESIDENT_LOADING)
            break;
    return resident != NULL;
}
