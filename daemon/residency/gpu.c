#include "residency/gpu.h"

#include "base/log.h"
#include "proto/util/str.h"
#include "residency/device_probe.h"

/* This part of the card is left for the desktop, for graphs and for the driver's rounding. */
enum { MARGIN_PART = 16 };
static const uint64_t FRESH_NS = 1000000000;

/* The rates that `--expert-misses cpu` assumes. */
static const struct miss_rates FAST_CPU = { .computed = 60e9, .copied = 20e9, .macs = 1e12 };

/* The driver gives no notice when another program takes memory, so a card that is in use is polled. */
enum { NS_PER_MS = 1000000, POLL_MS = 500, ALERT_POLL_MS = 50, ALERT_MS = 3000 };

static struct backend *backend_of(const struct gpu *gpu)
{
    return gpu->devices->vram.backend;
}

static uint64_t within_flag(const struct gpu *gpu, uint64_t limit)
{
    return gpu->limit ? MIN(limit, gpu->limit - MIN(gpu->limit, gpu->own)) : limit;
}

void gpu_follow_ram(struct gpu *gpu)
{
    if (!gpu->devices || !gpu->devices->integrated)
        return;
    uint64_t unused = budget_unused(&gpu->devices->ram);
    gpu->devices->vram.limit = within_flag(gpu, unused - MIN(unused, gpu->own));
}

/* The limit may be less than is in use. */
static uint64_t limit_for(const struct gpu *gpu, struct backend_memory memory, uint64_t used)
{
    uint64_t capacity = used + memory.free;
    return within_flag(gpu, capacity - MIN(capacity, memory.total / MARGIN_PART));
}

static void set_budget(struct gpu *gpu, struct backend_memory memory, uint64_t used)
{
    gpu->own = memory.own;
    gpu->driver = memory.driver;
    if (memory.integrated)
        gpu_follow_ram(gpu);
    else
        gpu->devices->vram.limit = limit_for(gpu, memory, used);
}

void gpu_init(struct gpu *gpu, const struct device_options *options, struct devices *devices, uv_loop_t *loop,
              uv_async_t *changed)
{
    *gpu = (struct gpu){
        devices, loop, changed, host_cache_new(&devices->ram), options->vram_budget, .pinned = { &devices->ram }
    };
    gpu->required = strcmp(options->device, "cuda") == 0;
    struct backend_memory memory = backend_of(gpu)->memory(backend_of(gpu));
    gpu->total = memory.total;
    devices->integrated = memory.integrated;
    devices->vram.follows_system = memory.integrated && devices->ram.follows_system && !gpu->limit;
    if (memory.integrated ||
        strcmp(options->expert_misses, "copy") == 0) /* the first has no host cache to compute from */
        gpu->miss_rates = (struct miss_rates){ .copied = 1 };
    else if (strcmp(options->expert_misses, "cpu") == 0)
        gpu->miss_rates = FAST_CPU;
    set_budget(gpu, memory, 0);
}

void gpu_done(struct gpu *gpu)
{
    host_cache_free(gpu->host_cache);
}

static void measure_misses(struct gpu *gpu)
{
    struct miss_rates rates = gpu->miss_rates = device_probe_miss_rates(gpu->devices->ram.backend, backend_of(gpu));
    log_info("the CPU computes experts at %s/s, or %.0f billion multiply-adds a second for many rows, and they are "
             "copied to the GPU at %s/s",
             size_text((uint64_t)rates.computed).text, rates.macs / 1e9, size_text((uint64_t)rates.copied).text);
}

static int start(struct gpu *gpu, struct err *err)
{
    struct backend_error error;
    if (!backend_of(gpu)->start(backend_of(gpu), &error))
        return err_set(err, error.no_memory ? ERR_OUT_OF_MEMORY : ERR_UNSUPPORTED, "%s", error.text);
    uint64_t pinned = backend_of(gpu)->memory(backend_of(gpu)).pinned;
    int status = device_probe_selfcheck(backend_of(gpu), err);
    if (status == 0 && account_charge(&gpu->pinned, pinned, "buffers", err) < 0)
        status = err_set(err, ERR_OUT_OF_MEMORY, "--ram-budget has no room for CUDA's %s of buffers",
                         size_text(pinned).text);
    if (status < 0) {
        backend_of(gpu)->stop(backend_of(gpu));
        return -1;
    }
    log_info("started CUDA on the %s", backend_of(gpu)->kernels);
    if (gpu->miss_rates.copied == 0)
        measure_misses(gpu);
    return 0;
}

static void read_memory(uv_work_t *work)
{
    struct gpu *gpu = CONTAINER_OF(work, struct gpu, work);
    uint64_t before = gpu->devices->vram.used;
    gpu->memory = backend_of(gpu)->memory(backend_of(gpu));
    gpu->used = gpu->devices->vram.used;
    gpu->steady = gpu->used == before;
}

static void measure(uv_work_t *work)
{
    struct gpu *gpu = CONTAINER_OF(work, struct gpu, work);
    gpu->running = gpu->running || start(gpu, &gpu->failure) == 0;
    read_memory(work);
}

static void stop(uv_work_t *work)
{
    struct gpu *gpu = CONTAINER_OF(work, struct gpu, work);
    backend_of(gpu)->stop(backend_of(gpu));
    account_refund(&gpu->pinned, gpu->pinned.used);
    log_info("stopped CUDA");
    gpu->running = false;
    gpu->memory = backend_of(gpu)->memory(backend_of(gpu));
    gpu->used = 0;
}

static void end_work(uv_work_t *work, UNUSED int status)
{
    struct gpu *gpu = CONTAINER_OF(work, struct gpu, work);
    gpu->busy = false;
    gpu->started = gpu->running;
    gpu->measured_at = gpu->polled_at = uv_hrtime();
    set_budget(gpu, gpu->memory, gpu->used);
    uv_async_send(gpu->changed);
}

/* Other programs may take half of the margin before anything is given back, so that a desktop's noise evicts nothing.
 */
static void follow_card(struct gpu *gpu)
{
    struct memory_budget *vram = &gpu->devices->vram;
    uint64_t before = vram->limit, margin = gpu->total / MARGIN_PART, limit = limit_for(gpu, gpu->memory, gpu->used);
    if (gpu->memory.free >= margin / 2)
        limit = MAX(limit, MIN(before, gpu->used));
    else
        gpu->change.excess = gpu->used - MIN(gpu->used, limit);
    gpu->change.more_room = limit > before + budget_headroom(limit);
    if (limit + margin / 8 < before)
        gpu->alert_until = uv_hrtime() + (uint64_t)ALERT_MS * NS_PER_MS;
    vram->limit = limit;
}

static void end_poll(uv_work_t *work, UNUSED int status)
{
    struct gpu *gpu = CONTAINER_OF(work, struct gpu, work);
    gpu->busy = false;
    if (gpu->steady && !gpu_fault(gpu)) {
        gpu->own = gpu->memory.own;
        gpu->budget_at = gpu->polled_at;
        follow_card(gpu);
    }
    gpu->polled_at = uv_hrtime();
    uv_async_send(gpu->changed);
}

static bool is_polled(const struct gpu *gpu)
{
    return gpu->started && !gpu->devices->integrated && !gpu_fault(gpu);
}

int64_t gpu_poll(struct gpu *gpu)
{
    if (gpu->busy || !is_polled(gpu))
        return -1;
    uint64_t now = uv_hrtime(), interval = now < gpu->alert_until ? ALERT_POLL_MS : POLL_MS;
    uint64_t due = gpu->polled_at + interval * NS_PER_MS;
    if (gpu->polled_at && now < due)
        return (int64_t)((due - now) / NS_PER_MS) + 1;
    gpu->polled_at = now;
    gpu->busy = true;
    uv_queue_work(gpu->loop, &gpu->work, read_memory, end_poll);
    return -1;
}

struct gpu_change gpu_take_change(struct gpu *gpu)
{
    struct gpu_change change = gpu->change;
    gpu->change = (struct gpu_change){ 0 };
    return change;
}

bool gpu_budget_is_from(struct gpu *gpu, uint64_t time)
{
    if (!is_polled(gpu) || gpu->budget_at >= time)
        return true;
    if (!gpu->busy)
        gpu->polled_at = 0;
    return false;
}

/* A lack of memory may pass. Any other failure may have spoilt CUDA for this process. */
static bool may_pass(const struct gpu *gpu)
{
    return gpu->failure.code == ERR_OUT_OF_MEMORY;
}

static void forget_failure(struct gpu *gpu)
{
    if (may_pass(gpu))
        gpu->failure.code = ERR_NONE;
}

int gpu_prepare(struct gpu *gpu, uint64_t purpose, struct err *err)
{
    if (gpu->busy)
        return 0;
    if (gpu->failure.code) {
        const char *retry = !may_pass(gpu)  ? "; `moe shutdown` lets it try again"
                            : gpu->required ? ""
                                            : "; `moe unload --all` lets it try again";
        err_write(err, gpu->failure.code, "%s%s", gpu->failure.msg, retry);
        forget_failure(gpu);
        return -1;
    }
    if (gpu->started && gpu->measured_for == purpose && uv_hrtime() - gpu->measured_at < FRESH_NS)
        return 1;
    gpu->measured_for = purpose;
    gpu->busy = true;
    uv_queue_work(gpu->loop, &gpu->work, measure, end_work);
    return 0;
}

void gpu_rest(struct gpu *gpu)
{
    if (gpu->busy)
        return;
    forget_failure(gpu); /* the request that the GPU was started for has gone */
    if (!gpu->started || gpu_fault(gpu))
        return;
    gpu->started = false;
    gpu->busy = true;
    uv_queue_work(gpu->loop, &gpu->work, stop, end_work);
}

const char *gpu_fault(const struct gpu *gpu)
{
    return gpu->started ? backend_of(gpu)->fault(backend_of(gpu)) : NULL;
}
