#include "tests/sim/world.h"

#include "engine/memory/loader.h"
#include "executor/executor.h"

enum { MAX_WORKS = 256 };

struct world world;

static struct threads {
    uv_async_cb on_wake;
    uv_async_t *wake;
    bool woken;
    uv_timer_cb on_timer;
    uv_timer_t *timer;
    uint64_t due;
    struct executor *executor;
    struct work {
        uv_work_t *request;
        uv_work_cb run; /* NULL once it has */
        uv_after_work_cb after;
    } works[MAX_WORKS];
    int work_count;
} threads;

void world_begin(uint64_t seed)
{
    world = (struct world){ seed, .now = 1 };
    world.executor_share = 1 << world_random(5);
    threads = (struct threads){ 0 };
}

int world_random(int limit)
{
    return (int)random_below(&world.seed, limit);
}

bool world_faults(void)
{
    return world.fault_rarity && world_random(world.fault_rarity) == 0;
}

static bool step_loop(void)
{
    if (!threads.woken || !threads.wake)
        return false;
    threads.woken = false;
    threads.on_wake(threads.wake);
    return true;
}

static bool step_worker(void)
{
    if (threads.work_count == 0)
        return false;
    struct work *chosen = &threads.works[world_random(threads.work_count)], work = *chosen;
    if (work.run) {
        chosen->run = NULL;
        work.run(work.request);
    } else {
        *chosen = threads.works[--threads.work_count];
        work.after(work.request, 0);
    }
    return true;
}

static bool step_executor(void)
{
    return threads.executor && executor_step(threads.executor);
}

bool world_step(void)
{
    static bool (*const steps[])(void) = { step_loop, step_worker, step_executor };
    world.now += 1000;
    if (threads.timer && world.now >= threads.due)
        threads.on_timer(TAKE(threads.timer));
    int first = world_random(8 + world.executor_share) < 8 ? world_random(2) : 2;
    return steps[first]() || step_loop() || step_worker() || step_executor();
}

uint64_t uv_hrtime(void)
{
    return world.now;
}

int uv_async_init(uv_loop_t *loop, uv_async_t *async, uv_async_cb async_cb)
{
    (void)loop;
    threads.wake = async;
    threads.on_wake = async_cb;
    return 0;
}

int uv_async_send(uv_async_t *async)
{
    assert_ptr_equal(async, threads.wake);
    threads.woken = true;
    return 0;
}

int uv_timer_init(uv_loop_t *loop, uv_timer_t *handle)
{
    (void)loop, (void)handle;
    return 0;
}

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat)
{
    (void)repeat;
    threads.timer = handle;
    threads.on_timer = cb;
    threads.due = world.now + timeout * 1000000;
    return 0;
}

int uv_timer_stop(uv_timer_t *handle)
{
    (void)handle;
    threads.timer = NULL;
    return 0;
}

void uv_close(uv_handle_t *handle, uv_close_cb close_cb)
{
    (void)handle, (void)close_cb;
    threads.wake = NULL;
    threads.timer = NULL;
}

int uv_queue_work(uv_loop_t *loop, uv_work_t *req, uv_work_cb work_cb, uv_after_work_cb after_work_cb)
{
    (void)loop;
    assert_true(threads.work_count < MAX_WORKS);
    threads.works[threads.work_count++] = (struct work){ req, work_cb, after_work_cb };
    world.most_works = MAX(world.most_works, threads.work_count);
    return 0;
}

int uv_thread_create(uv_thread_t *tid, uv_thread_cb entry, void *arg)
{
    (void)tid, (void)entry;
    threads.executor = arg;
    return 0;
}

int uv_thread_join(uv_thread_t *tid)
{
    (void)tid;
    threads.executor = NULL;
    return 0;
}

struct loader {
    struct backend *backend;
};

int loader_new(struct backend *backend, struct loader **ret, struct err *err)
{
    (void)err;
    world.loads++;
    *ret = xcalloc(1, sizeof **ret);
    (*ret)->backend = backend;
    return 0;
}

void loader_free(struct loader *loader)
{
    free(loader);
}

void loader_submit(struct loader *loader, struct load_batch *load)
{
    (void)loader;
    load->ended = 0;
    load->fault.code = ERR_NONE;
}

bool loader_wait(struct loader *loader, struct load_batch *load, int ms)
{
    if (ms >= 0 && world_random(4) == 0) {
        world.now += ms * UINT64_C(1000000);
        return false;
    }
    for (; load->ended < load->transfers.count && !load->fault.code; load->ended++)
        if (transfers_run(&load->transfers, load->ended, loader->backend, NULL, load->progress, &load->fault) < 0)
            break;
    return true;
}

void loader_cancel(struct loader *loader, struct load_batch *load)
{
    (void)loader;
    load->fault.code = ERR_CANCELLED;
}
