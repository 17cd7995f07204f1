#include "residency/residency.h"

#include "base/log.h"
#include "residency/evict.h"
#include "residency/placement.h"
#include "store/prompt_cache.h"

#include <inttypes.h>

enum { PROGRESS_INTERVAL_MS = 100 };

static int open_info(struct resident *resident, struct err *err)
{
    fileset_begin_tracking(resident->resolved.files);
    int status = resolved_verify(&resident->resolved, &resident->verifying, err)
                     ?: model_info_open(resident->resolved.files, MODEL_INFO_WHOLE, &resident->opened, err);
    fileset_end_tracking(resident->resolved.files);
    return status;
}

static void free_contents(struct resident *resident)
{
    struct runner *runner = &resident->runner;
    while (prefix_cache_shrink(&runner->cache, UINT64_MAX) || encoder_cache_shrink(&runner->encoder_cache))
        continue;
    state_pool_free(runner->states);
    free(runner->disk.folder);
    free(runner->disk.weights);
    runner_unload(runner, resident->loaded);
    offloaded_model_free(resident->offloaded);
    model_info_free(resident->opened);
}

static void evict_weights(struct resident *resident)
{
    engine_offload(resident->loaded, &resident->progress);
    runner_unload(&resident->runner, TAKE(resident->loaded));
}

static void do_work(uv_work_t *work)
{
    struct resident *resident = CONTAINER_OF(work, struct resident, work);
    struct err err;
    int status = 0;
    if (resident->state == RESIDENT_OPENING)
        status = open_info(resident, &err);
    else if (resident->state == RESIDENT_UNPACKING)
        status = model_info_unpack(resident->opened, resident->resolved.files, &resident->unpacking, &resident->opened,
                                   &err);
    else if (resident->state == RESIDENT_LOADING)
        status = runner_load(&resident->runner, &resident->placement, &resident->progress, &resident->loaded, &err);
    else if (resident->state == RESIDENT_EVICTING)
        evict_weights(resident);
    else
        free_contents(resident);
    if (status >= 0 && (resident->state == RESIDENT_OPENING || resident->state == RESIDENT_UNPACKING))
        model_quantize(resident->opened->model, resident->quantize);
    resident->failure = status < 0 ? err : (struct err){ 0 };
    mem_trim(); /* parse trees and staging buffers were large, and have been freed */
}

/* The requests that are waiting for the model fail with this error. */
static void fail_requests(struct resident *resident, const struct err *err)
{
    resident_transition(resident, ON_REFUSE);
    resident->fault = *err;
    err_prefix(&resident->fault, "%s", resident->resolved.name);
    log_model(resident->resolved.name, "failed", "cannot load %s", resident->fault.msg);
    uv_async_send(resident->residency->changed);
}

static void give_up(struct resident *resident, const struct err *err)
{
    fail_requests(resident, err);
    resident_transition(resident, ON_RETIRE);
}

/* A stored model's key is a hash of its files. A local model's is only its path, so its files' stamps count too. */
static void bind_disk_cache(struct resident *resident)
{
    const struct resolved_model *model = &resident->resolved;
    struct runner *runner = &resident->runner;
    free(runner->disk.folder);
    free(runner->disk.weights);
    runner->disk.cache = resident->residency->disk_cache;
    runner->disk.folder = prompt_cache_folder(resident->residency->options.home, model->key);
    runner->disk.weights =
        xformat("%s %" PRIx64 " %d", model->key, model->blobs ? 0 : fileset_tracked_stamp(model->files),
                (int)resident_quantized(resident));
}

/* Takes on the info that a worker has read. No sequence exists yet, so any old pool is empty. */
static void adopt_info(struct resident *resident)
{
    state_pool_free(resident->runner.states);
    resident->runner.info = resident->info = resident->opened;
    resident->bytes_per_token = model_totals(resident->info->model).bytes_per_token;
    resident->mem_range = engine_bytes(resident_layer_range(resident));
    resident->runner.states = state_pool_new(resident->info->model, &resident->context);
    if (resident->residency->disk_cache)
        bind_disk_cache(resident);
}

static void log_loaded(const struct resident *resident)
{
    AUTO_FREE char *notice = residency_uses_gpu(resident->residency) ? placement_notice(resident) : NULL;
    const struct multimodal *multimodal = resident->info->multimodal;
    for (enum modality modality = 0; multimodal && modality < MODALITY_COUNT; modality++)
        if (multimodal->faults[modality].code)
            log_warning("%s cannot %s: %s", resident->resolved.name, modality == MODALITY_VISION ? "see" : "hear",
                        multimodal->faults[modality].msg);
    log_model(resident->resolved.name, "loaded", "loaded %s (%s%s)%s%s", resident->resolved.name,
              size_text(resident->weights.used + resident->context.used).text,
              residency_uses_gpu(resident->residency) ? " of VRAM" : "", notice ? ". " : "", notice ?: "");
}

static void end_work(uv_work_t *work, UNUSED int status)
{
    struct resident *resident = CONTAINER_OF(work, struct resident, work);
    uv_async_send(resident->residency->changed);
    if (resident->state == RESIDENT_FREEING) {
        if (resident->loaded)
            log_model(resident->resolved.name, "unloaded", "unloaded %s", resident->resolved.name);
        account_refund(&resident->context, resident->tokenizer_bytes);
        account_refund(&resident->host, resident->host.used);
        TAILQ_REMOVE(&resident->residency->residents, resident, link);
        resident->residency->freed++;
        resolved_done(&resident->resolved);
        free(resident);
        return;
    }
    account_release_reserved(&resident->weights);
    resident->residency->freed++;
    if (resident->state == RESIDENT_UNPACKING)
        adopt_info(resident);
    resident_transition(resident, ON_WORK_DONE);
    if (resident->loaded) {
        evict_other_variants(resident);
        log_loaded(resident);
    } else if (resident->failure.code && resident->failure.code != ERR_CANCELLED) {
        give_up(resident, &resident->failure);
    }
}

static void begin_work(struct resident *resident, enum resident_event event)
{
    resident_transition(resident, event);
    uv_queue_work(resident->residency->loop, &resident->work, do_work, end_work);
}

static struct resident *least_recently_used(const struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH_REVERSE (resident, &residency->residents, residents, link)
        if (!resident_is_retired(resident) && !resident->pinned && resident->users == 0)
            break;
    return resident;
}

static enum quantize effect_of(const struct resident *resident, enum quantize mode)
{
    return !resident->info || model_can_quantize(resident->info->model, mode) ? mode : QUANTIZE_NONE;
}

enum quantize resident_quantized(const struct resident *resident)
{
    return effect_of(resident, resident->quantize);
}

static bool is_on_standby(const struct resident *resident)
{
    return resident->offloaded &&
           (resident->state == RESIDENT_EVICTING || offloaded_model_bytes(resident->offloaded) > 0);
}

/* The resident that takes requests for this key and mode of quantizing, or NULL. A mode of -1 matches any that is
 * loaded, on standby or in use, and otherwise QUANTIZE_NONE. */
static struct resident *find(const struct residency *residency, const char *key, int quantize)
{
    struct resident *resident, *found = NULL;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident_serves(resident, key) &&
            ((quantize < 0 && (resident->runner.engine || resident->users > 0 || is_on_standby(resident))) ||
             effect_of(resident, MAX(quantize, QUANTIZE_NONE)) == resident_quantized(resident)) &&
            (!found || resident->runner.engine))
            found = resident;
    return found;
}

static bool has_vacancy(const struct residency *residency)
{
    int count = 0;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        count += !resident_is_retired(resident);
    if (count >= MAX_RESIDENTS && (resident = least_recently_used(residency)))
        resident_transition(resident, ON_RETIRE);
    return count < MAX_RESIDENTS || resident;
}

struct resident *residency_join(struct residency *residency, struct resolved_model *resolved, int quantize,
                                struct err *err)
{
    struct resident *resident = find(residency, resolved->key, quantize);
    if (resident) {
        TAILQ_REMOVE(&residency->residents, resident, link);
        resolved_done(resolved);
    } else if (has_vacancy(residency)) {
        if (TAILQ_EMPTY(&residency->residents))
            gpu_search_start(residency);
        resident = xcalloc(1, sizeof *resident);
        resident->residency = residency;
        resident->resolved = *resolved;
        placement_bind(resident);
        resident->quantize = MAX(quantize, QUANTIZE_NONE);
        resident->keep_alive = DEFAULT_KEEP_ALIVE;
    } else {
        resolved_done(resolved);
        err_write(err, ERR_BUSY, "%d models are in use or pinned, which is the limit; unload one", MAX_RESIDENTS);
        return NULL;
    }
    TAILQ_INSERT_HEAD(&residency->residents, resident, link);
    resident->users++;
    return resident;
}

void resident_leave(struct resident *resident)
{
    resident->users--;
    resident->idle_since = uv_hrtime();
}

int64_t resident_time_left(const struct resident *resident)
{
    if (resident->users > 0 || resident->pinned || resident->keep_alive < 0)
        return -1;
    int64_t idle = (int64_t)(uv_hrtime() - resident->idle_since) / 1000000;
    return MAX((int64_t)(resident->keep_alive * 1000) - idle, 0);
}

static void refuse(struct resident *newcomer, uint64_t needed, uint64_t fixed)
{
    uint64_t limit = newcomer->residency->budget->limit;
    AUTO_BUF struct buf advice = { 0 };
    if (fixed)
        buf_format(&advice, ", of which other models that are pinned or loading need %s", size_text(fixed).text);
    buf_format(&advice, "; %s", needed <= limit ? "unpin or unload one of those, or " : "");
    if (newcomer->quantize != QUANTIZE_Q4 && model_can_quantize(newcomer->opened->model, QUANTIZE_Q4))
        buf_format(&advice, "try --quantize %s, or ", newcomer->quantize == QUANTIZE_Q8 ? "q4" : "q8 or q4");
    struct err err;
    err_write(&err, ERR_OUT_OF_MEMORY,
              "it needs at least %s, which is %s too much: the budget is %s%s%s if the machine has the memory",
              size_text(needed).text, size_text(needed + fixed - MIN(limit, needed + fixed)).text,
              size_text(limit).text, advice.at, budget_remedy(newcomer->residency->budget));
    fail_requests(newcomer, &err);
    if (newcomer->runner.cache.count == 0) /* otherwise it stays, for its prefix cache */
        resident_transition(newcomer, ON_RETIRE);
}

/* Lets requests use a model that has been opened, once its tokenizer has been charged to the budget. */
static void publish(struct resident *resident)
{
    struct err err;
    uint64_t bytes = tokenizer_bytes(resident->opened->tokenizer);
    bool on_gpu = residency_uses_gpu(resident->residency);
    if (account_charge(on_gpu ? &resident->host : &resident->context, bytes, "the tokenizer", &err) == 0) {
        resident->tokenizer_bytes = on_gpu ? 0 : bytes;
        resident_transition(resident, ON_PUBLISH);
        adopt_info(resident);
        uv_async_send(resident->residency->changed);
        return;
    }
    if (residency_is_freeing(resident->residency)) /* so the tokenizer may soon fit */
        return;
    if (on_gpu) { /* split models may hold the RAM */
        if (placement_free_idle_ram(resident->residency))
            uv_async_send(resident->residency->changed);
        else if (!residency_is_at_work(resident->residency) && !evict_is_moving_memory(resident->residency))
            give_up(resident, &err);
        return;
    }
    struct layer_range whole = layer_range_from(resident->opened->model, 0);
    uint64_t context = sequence_min_bytes(whole, resident->residency->budget->backend, 1);
    uint64_t min = bytes + engine_bytes(whole).min + context, pinned = evict_pinned_bytes(resident);
    if (!resident->demand.wants_tokenizer && !checkpoint_needs_unpacking(resident->opened->checkpoint) &&
        min + pinned > resident->residency->budget->limit)
        refuse(resident, min, pinned);
    else if (!evict_for_pages(resident) && !residency_is_at_work(resident->residency))
        give_up(resident, &err);
}

/* Lets busy and pinned models stay, once the load that they were draining for has begun or is no longer wanted. */
static void stop_draining(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        if (resident->state == RESIDENT_DRAINING && (resident->holders > 0 || resident->pinned)) {
            resident_transition(resident, ON_KEEP);
            uv_async_send(residency->changed);
        }
    }
}

static bool begin_load(struct resident *newcomer, uint64_t granted)
{
    struct err ignored;
    if (account_reserve(&newcomer->weights, granted, &ignored) < 0)
        return false;
    newcomer->placement = placement_for_load(newcomer, granted);
    newcomer->progress.done = newcomer->progress.total = 0;
    newcomer->progress.cancelled = false;
    begin_work(newcomer, ON_LOAD);
    return true;
}

/* While the first load in line is blocked, an interactive request may load a model that needs nobody's room. */
static void admit_past(const struct resident *first)
{
    struct resident *other;
    TAILQ_FOREACH (other, &first->residency->residents, link)
        if (other != first && other->demand.interactive_waiting && !resident_is_changing(other) &&
            !other->runner.engine && !checkpoint_needs_unpacking(other->info->checkpoint) && other->cpu_stages == 0 &&
            fits_without_eviction(other) && begin_load(other, other->mem_range.max))
            return;
}

/* Starts the model's load; or starts evicting for it; or refuses it, and then evicts nothing. */
static void admit(struct resident *newcomer)
{
    if (!placement_split(newcomer, evict_pinned_bytes(newcomer)))
        return;
    struct evict_plan plan = evict_for_load(newcomer);
    if (plan.step == PLAN_REFUSE &&
        residency_uses_vram(newcomer->residency)) { /* more than the pinned models' VRAM is fixed, so split again */
        if (!placement_split(newcomer, plan.fixed))
            return;
        plan = evict_for_load(newcomer);
    }
    if (plan.step == PLAN_REFUSE)
        refuse(newcomer, newcomer->tokenizer_bytes + newcomer->mem_range.min, plan.fixed);
    else if (plan.step == PLAN_WAIT && newcomer->residency->load_blocked &&
             !evict_is_moving_memory(newcomer->residency))
        admit_past(newcomer);
    else if (plan.step == PLAN_GO && begin_load(newcomer, plan.granted))
        stop_draining(newcomer->residency);
    else if (plan.step == PLAN_GO) /* a context has just grown, so plan again */
        uv_async_send(newcomer->residency->changed);
}

/* The model that has waited longest to be unpacked, or to be loaded. NULL while another is at that step. */
static struct resident *next_for(struct residency *residency, enum resident_state step)
{
    struct resident *resident, *next = NULL;
    TAILQ_FOREACH_REVERSE (resident, &residency->residents, residents, link) {
        if (resident->state == step)
            return NULL;
        resident->queue_order = !resident->demand.wants_weights ? 0 : resident->queue_order ?: ++residency->last_queue_order;
        if (resident->demand.wants_weights && !resident->runner.engine && !resident->fault.code &&
            checkpoint_needs_unpacking(resident->info->checkpoint) == (step == RESIDENT_UNPACKING) &&
            (!next || resident->queue_order < next->queue_order))
            next = resident;
    }
    return next;
}

/* Models are unpacked one at a time, which bounds the memory that this takes. A model's size is known only afterwards.
 */
static void unpack_next(struct residency *residency)
{
    struct resident *next = next_for(residency, RESIDENT_UNPACKING);
    if (!next)
        return;
    log_model(next->resolved.name, "unpacking", "unpacking %s", next->resolved.name);
    next->unpacking = (struct unpacking){ residency->budget->backend->threads, UNPACK_WINDOW };
    begin_work(next, ON_UNPACK);
}

static void move_memory(struct residency *residency)
{
    if (evict_is_moving_memory(residency) || residency->suspended)
        return;
    struct resident *next = next_for(residency, RESIDENT_LOADING);
    if (!next)
        stop_draining(residency);
    struct err err;
    int ready = next || evict_anyone_wants_experts(residency) ? placement_prepare(residency, next, &err) : 0;
    if (ready < 0 && next)
        give_up(next, &err);
    else if (ready > 0 && next)
        admit(next);
    else if (ready > 0)
        evict_for_experts(residency);
}

/* A load counts as blocked while it waits for a request or another load, but not for memory to be unmapped. */
static void note_blocked(struct residency *residency)
{
    bool slow = false;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        slow |= resident->state == RESIDENT_LOADING ||
                (resident->holders > 0 && (resident->state == RESIDENT_DRAINING || resident_is_retired(resident) ||
                                           resident->demand.wants_new_split));
    TAILQ_FOREACH (resident, &residency->residents, link) {
        bool blocked = slow && resident->demand.wants_weights && !resident_is_changing(resident);
        if (blocked != resident->blocked)
            uv_async_send(residency->changed);
        resident->blocked = blocked;
    }
}

/* Whether a model has nothing worth keeping. One with no weights is kept for its prefix cache, for what the host cache
 * has or is about to get, or if its tokenizer was all that was asked for. */
static bool is_stray(const struct resident *resident, bool evicting)
{
    const struct resident *other;
    TAILQ_FOREACH (other, &resident->residency->residents, link)
        if (residents_are_variants(resident, other) && other->runner.engine)
            break;
    bool bare = resident->runner.cache.count == 0 && !(resident->offloaded && resident->loaded) &&
                !offloaded_model_bytes(resident->offloaded);
    bool evicted = evicting || resident->state == RESIDENT_EVICTED;
    return (evicting || !resident->runner.engine) && !resident->reload_on_resume &&
           (other || (bare && (evicted || resident->quantize != QUANTIZE_NONE)));
}

/* Starts whatever is due for one model. Returns as residency_update() does. */
static int64_t update(struct resident *resident)
{
    if (resident->state == RESIDENT_LOADING || resident->state == RESIDENT_UNPACKING) {
        if (!resident->demand.wants_weights)
            resident->progress.cancelled = resident->unpacking.cancelled = true;
        return PROGRESS_INTERVAL_MS;
    }
    resident->verifying.cancelled = resident->users == 0;
    if (resident->state == RESIDENT_OPENING && resident->resolved.blobs) /* its files may be being hashed */
        return PROGRESS_INTERVAL_MS;
    if (resident->state == RESIDENT_EVICTING && (resident_is_retired(resident) || resident->residency->suspended))
        resident->progress.cancelled = true;
    if (resident_is_changing(resident))
        return -1;
    bool suspended = resident->residency->suspended;
    bool evicting =
        resident->runner.engine && resident->holders == 0 &&
        (resident->demand.wants_new_split || suspended || (resident->state == RESIDENT_DRAINING && !resident->pinned));
    if (resident->users == 0 && (resident_is_retired(resident) || !resident->info || is_stray(resident, evicting) ||
                                 resident_time_left(resident) == 0)) {
        begin_work(resident, ON_FREE);
        return -1;
    }
    if (evicting) {
        log_model(resident->resolved.name, "evicted", "evicting the weights of %s", resident->resolved.name);
        resident->progress.cancelled = suspended; /* logind waits only seconds, so nothing is offloaded */
        begin_work(resident, ON_EVICT);
        return -1;
    }
    if (suspended && !resident->runner.engine && resident->runner.cache.count > 0)
        evict_prefix_cache(resident);
    if (resident->state == RESIDENT_NEW && !resident->fault.code) {
        begin_work(resident, ON_OPEN);
        return resident->resolved.blobs ? PROGRESS_INTERVAL_MS : -1;
    }
    if (resident->state == RESIDENT_OPENED && !resident->fault.code && !resident->residency->search.busy)
        publish(resident);
    return resident_time_left(resident);
}

int64_t residency_update(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (!resident_is_retired(resident)) /* it was refused but stays, and its requests have failed by now */
            resident->fault.code = ERR_NONE;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->state != RESIDENT_FREEING)
            offloaded_model_set_load_pending(resident->offloaded, resident->demand.wants_weights);
    unpack_next(residency);
    move_memory(residency);
    note_blocked(residency);
    int64_t soonest = -1;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        int64_t wait = update(resident);
        if (wait >= 0 && (soonest < 0 || wait < soonest))
            soonest = wait;
    }
    placement_update(residency);
    return soonest;
}
