/* Every event only records what happened and wakes advance(), which alone moves requests on and calls back their
 * owners. */
#include "sched/sched.h"

#include "executor/disk_cache.h"
#include "residency/ram_budget.h"
#include "residency/reclaim.h"
#include "residency/residency.h"
#include "sched/preempt.h"

enum { MAX_TASKS = 4096 };

struct sched {
    struct residency residency;
    struct ram_budget ram_budget;
    struct tasks tasks; /* the oldest first */
    int task_count;
    uv_async_t wake;
    uv_timer_t timer;
    bool stopping;
};

static bool is_load_blocked(const struct tasks *tasks)
{
    const struct task *task;
    TAILQ_FOREACH (task, tasks, link) {
        if (task->holding && task->resident->state == RESIDENT_DRAINING)
            return true;
        if (task->state == TASK_AWAITING_WEIGHTS && !task->holding)
            break;
    }
    return false;
}

static void advance_tasks(struct sched *sched)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link)
        resident_reset_demand(resident);
    sched->residency.load_blocked = is_load_blocked(&sched->tasks);
    bool one_has_finished = false;
    preempt_hold_back(&sched->tasks);
    for (struct task *task = TAILQ_FIRST(&sched->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task_advance(task);
        if (task->state != TASK_ENDED)
            continue;
        one_has_finished |= task->computed > 0;
        TAILQ_REMOVE(&sched->tasks, task, link);
        sched->task_count--;
        task_end(task);
    }
    preempt_resolve(&sched->tasks, one_has_finished);
}

static void on_timer(uv_timer_t *timer)
{
    uv_async_send(&CONTAINER_OF(timer, struct sched, timer)->wake);
}

static void heed_gpu_fault(struct sched *sched)
{
    const struct device_options *options = &sched->residency.options;
    const char *fault = gpu_fault(&sched->residency.gpu);
    if (!fault || sched->stopping)
        return;
    AUTO_FREE char *message = xformat("the GPU failed: %s. moed is starting again%s; ask again", fault,
                                      options->gpu_faults + 1 < MAX_GPU_FAULTS ? "" : ", and will use the CPU");
    options->on_gpu_fault(options->context, message);
}

/* Returns the milliseconds until it should be called again, or -1. */
static int64_t follow_system_memory(struct sched *sched)
{
    bool holds_models = !TAILQ_EMPTY(&sched->residency.residents);
    ram_budget_watch(&sched->ram_budget, holds_models);
    if (!holds_models)
        return -1;
    uint64_t excess = ram_budget_poll(&sched->ram_budget);
    gpu_follow_ram(&sched->residency.gpu);
    /* What an open request holds can be freed once it ends, so a shortage is measured again after that. */
    if (excess > 0 && (reclaim_ram(&sched->residency, excess) || sched->task_count > 0))
        ram_budget_stay_alert(&sched->ram_budget);
    return ram_budget_next_poll(&sched->ram_budget, sched->task_count > 0);
}

/* Of two waits, in which -1 is for ever. */
static int64_t sooner(int64_t a, int64_t b)
{
    return a < 0 || (b >= 0 && b < a) ? b : a;
}

static void advance(uv_async_t *wake)
{
    struct sched *sched = CONTAINER_OF(wake, struct sched, wake);
    heed_gpu_fault(sched);
    gpu_follow_ram(&sched->residency.gpu);
    for (struct job_output output; executor_next_output(sched->residency.executor, &output);)
        task_take_output(&output);
    advance_tasks(sched);

    int64_t wait = residency_update(&sched->residency);
    wait = sooner(wait, follow_system_memory(sched));
    if (!sched->stopping)
        wait = sooner(wait, reclaim_follow_card(&sched->residency));
    if (wait >= 0)
        uv_timer_start(&sched->timer, on_timer, (uint64_t)wait, 0);
    else
        uv_timer_stop(&sched->timer);

    if (sched->stopping && TAILQ_EMPTY(&sched->residency.residents) && !sched->residency.gpu.busy &&
        !sched->residency.search.busy) {
        executor_stop(sched->residency.executor);
        uv_close((uv_handle_t *)&sched->wake, NULL);
        uv_close((uv_handle_t *)&sched->timer, NULL);
    }
}

int sched_open(uv_loop_t *loop, const struct device_options *options, struct sched **ret, struct err *err)
{
    struct sched *sched = xcalloc(1, sizeof *sched);
    struct devices *devices = &sched->residency.devices;
    if (device_open(options, devices, err) < 0 ||
        (options->prompt_cache_disk &&
         disk_cache_open(options->home, options->prompt_cache_disk, &sched->residency.disk_cache, err) < 0)) {
        sched_close(sched);
        return -1;
    }
    sched->residency.executor = executor_start(&sched->wake);
    if (!sched->residency.executor) {
        sched_close(sched);
        return err_set(err, ERR_OUT_OF_MEMORY, "cannot start a thread");
    }
    if (devices->vram.backend)
        gpu_init(&sched->residency.gpu, options, devices, loop, &sched->wake);
    sched->residency.budget = devices->vram.backend ? &devices->vram : &devices->ram;
    const char *urls = options->media_urls ?: "public";
    sched->residency.url_policy = strcmp(urls, "any") == 0    ? URLS_ANY
                                  : strcmp(urls, "none") == 0 ? URLS_NONE
                                                              : URLS_PUBLIC;
    sched->ram_budget = (struct ram_budget){ devices, loop, &sched->wake };
    ram_budget_measure(&sched->ram_budget);
    sched->residency.options = *options;
    sched->residency.loop = loop;
    sched->residency.changed = &sched->wake;
    TAILQ_INIT(&sched->residency.residents);
    TAILQ_INIT(&sched->tasks);
    uv_async_init(loop, &sched->wake, advance);
    uv_timer_init(loop, &sched->timer);
    *ret = sched;
    return 0;
}

/* Unloads every variant of the model with this key, or with NULL every model, and interrupts their requests. */
static void retire(struct sched *sched, const char *key, const char *reason)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link)
        if (!key || strcmp(resident->resolved.key, key) == 0)
            resident_transition(resident, ON_ABORT);

    struct err err;
    err_write(&err, ERR_INTERRUPTED, "%s", reason);
    struct task *task;
    TAILQ_FOREACH (task, &sched->tasks, link)
        if (!key || strcmp(task->resident->resolved.key, key) == 0)
            task_fail(task, &err);
    uv_async_send(&sched->wake);
}

void sched_stop(struct sched *sched)
{
    sched->stopping = true;
    retire(sched, NULL, "moed is shutting down");
}

void sched_close(struct sched *sched)
{
    if (!sched)
        return;
    struct devices *devices = &sched->residency.devices;
    disk_cache_close(sched->residency.disk_cache);
    gpu_done(&sched->residency.gpu);
    if (devices->vram.backend)
        devices->vram.backend->close(devices->vram.backend);
    if (devices->ram.backend)
        devices->ram.backend->close(devices->ram.backend);
    free(sched);
}

int sched_submit(struct sched *sched, struct resolved_model *model, struct request *request, struct err *err)
{
    if (sched->task_count == MAX_TASKS) {
        resolved_done(model);
        return err_set(err, ERR_BUSY, "%d requests are open, which is the limit; try again later", MAX_TASKS);
    }
    struct resident *resident = residency_join(&sched->residency, model, request->quantize, err);
    if (!resident)
        return -1;
    if (!resident->runner.engine)
        ram_budget_measure(&sched->ram_budget);
    request->task = task_new(resident, request);
    TAILQ_INSERT_TAIL(&sched->tasks, request->task, link);
    sched->task_count++;
    uv_async_send(&sched->wake);
    return 0;
}

void sched_cancel(struct request *request)
{
    task_fail(request->task, &(struct err){ ERR_CANCELLED, "the request was cancelled" });
    uv_async_send(request->task->resident->residency->changed);
}

bool sched_is_busy(const struct sched *sched, const char *key)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link)
        if (resident_serves(resident, key) && resident->users > 0)
            return true;
    return false;
}

void sched_unload(struct sched *sched, const char *key)
{
    if (!sched->stopping)
        retire(sched, key, "the model was unloaded");
}

static struct model_status status_of(const struct resident *resident)
{
    bool on_gpu = residency_uses_gpu(resident->residency);
    uint64_t own = resident->weights.used + resident->context.used;
    int blocks = resident->info ? resident->info->model->block_count : 0;
    return (struct model_status){
        .key = resident->resolved.key,
        .name = resident->resolved.name,
        .state = resident_state_name(resident),
        .quantize = resident_quantized(resident),
        .pinned = resident->pinned,
        .time_left = resident_time_left(resident),
        .ram_bytes = resident->host.used + offloaded_model_bytes(resident->offloaded) + (on_gpu ? 0 : own),
        .vram_bytes = on_gpu ? own : 0,
        .blocks = blocks,
        .gpu_blocks = on_gpu && resident->info && resident->runner.engine
                          ? blocks - layer_range_first_block(resident_layer_range(resident))
                          : 0,
        .context_bytes = resident_state_bytes(resident),
        .bytes_per_token = resident->info ? resident->bytes_per_token : 0,
        .requests = resident->users,
        .experts = resident->runner.engine ? engine_experts(resident->runner.engine) : (struct expert_status){ 0 },
    };
}

/* A model that has been replaced is still listed while it finishes its requests. */
static bool is_listed(const struct resident *resident)
{
    return resident->service == RESIDENT_SERVING || (resident->service == RESIDENT_RETIRED && resident->holders > 0);
}

bool sched_model_at(const struct sched *sched, int index, struct model_status *ret)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link) {
        if (is_listed(resident) && index-- == 0) {
            *ret = status_of(resident);
            return true;
        }
    }
    return false;
}

struct model_status sched_model_of(const struct request *request)
{
    return status_of(request->task->resident);
}

const struct tokenizer *sched_tokenizer_of(const struct request *request)
{
    return request->task->resident->info->tokenizer;
}

int sched_devices(struct sched *sched, struct device_status ret[MAX_DEVICES])
{
    ram_budget_measure(&sched->ram_budget);
    gpu_follow_ram(&sched->residency.gpu);
    const struct residency *residency = &sched->residency;
    const struct memory_budget *ram = &residency->devices.ram, *vram = &residency->devices.vram;
    int count = 0;
    if (residency_uses_gpu(residency))
        ret[count++] = (struct device_status){ vram->backend, MAX(vram->limit, vram->used) + residency->gpu.own,
                                               vram->used + residency->gpu.own, residency->gpu.driver };
    uint64_t limit = ram->limit, lent = MIN(devices_gpu_ram(&residency->devices), budget_unused(ram));
    ret[count++] = (struct device_status){ ram->backend, limit - lent, ram->used };
    return count;
}

const char *sched_gpu_unavailable_reason(const struct sched *sched)
{
    return *sched->residency.devices.unavailable_reason ? sched->residency.devices.unavailable_reason : NULL;
}

bool sched_has_gpu(const struct sched *sched)
{
    return sched->residency.devices.vram.backend != NULL;
}

void sched_suspend(struct sched *sched, bool suspended)
{
    struct residency *residency = &sched->residency;
    residency->suspended = suspended && residency_uses_gpu(residency);
    uv_async_send(&sched->wake);
    if (!residency->suspended)
        return;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        resident_transition(resident, ON_SUSPEND);
    struct task *task;
    TAILQ_FOREACH (task, &sched->tasks, link)
        if (task->request->kind >= REQUEST_LOAD)
            task_fail(task, &(struct err){ ERR_INTERRUPTED, "the machine is being suspended; ask again" });
}

bool sched_holds_gpu(const struct sched *sched)
{
    return sched->residency.gpu.started || sched->residency.gpu.busy;
}

uint64_t sched_step_ns(const struct sched *sched)
{
    return executor_step_ns(sched->residency.executor);
}
