#include "engine/memory/loader.h"

#include <uv.h>

/* Even a small machine needs several reads under way to keep a disk busy. */
enum { MIN_THREADS = 4, MAX_THREADS = 8, IDLE_MS = 1000, NS_PER_MS = 1000000 };

struct loader {
    struct backend *backend;
    uv_thread_t threads[MAX_THREADS];
    int thread_count;

    uv_mutex_t lock;
    uv_cond_t arrival, ending;
    TAILQ_HEAD(, load_batch) queue; /* the batches that have transfers not yet begun */
    bool stopping;
};

/* Fails the batch, and drops its transfers that have not begun. Call it with the lock held. */
static void drop_rest(struct loader *loader, struct load_batch *load, const struct err *err)
{
    size_t rest = load->transfers.count - load->begun;
    if (rest)
        TAILQ_REMOVE(&loader->queue, load, link);
    load->begun += rest;
    load->ended += rest;
    if (!load->fault.code)
        load->fault = *err;
}

/* Runs one transfer. Call it with the lock held, which it releases meanwhile. Batches take turns, so a small one does
 * not wait for a large one. */
static void run_next(struct loader *loader, struct staging *staging)
{
    struct load_batch *load = TAILQ_FIRST(&loader->queue);
    size_t index = load->begun++;
    TAILQ_REMOVE(&loader->queue, load, link);
    if (load->begun < load->transfers.count)
        TAILQ_INSERT_TAIL(&loader->queue, load, link);
    uv_mutex_unlock(&loader->lock);

    struct err err;
    int status = transfers_run(&load->transfers, index, loader->backend, staging, load->progress, &err);

    uv_mutex_lock(&loader->lock);
    if (status < 0)
        drop_rest(loader, load, &err);
    if (++load->ended == load->transfers.count)
        uv_cond_broadcast(&loader->ending);
}

static void work(void *argument)
{
    struct loader *loader = argument;
    struct staging staging = { 0 };
    uv_mutex_lock(&loader->lock);
    for (bool used = false; !loader->stopping;) {
        if (!TAILQ_EMPTY(&loader->queue)) {
            run_next(loader, &staging);
            used = true;
        } else if (!used) {
            uv_cond_wait(&loader->arrival, &loader->lock);
        } else if (uv_cond_timedwait(&loader->arrival, &loader->lock, (uint64_t)IDLE_MS * NS_PER_MS) < 0) {
            staging_done(&staging);
            used = false;
        }
    }
    uv_mutex_unlock(&loader->lock);
    staging_done(&staging);
}

int loader_new(struct backend *backend, struct loader **ret, struct err *err)
{
    struct loader *loader = xcalloc(1, sizeof *loader);
    loader->backend = backend;
    TAILQ_INIT(&loader->queue);
    if (uv_mutex_init(&loader->lock) || uv_cond_init(&loader->arrival) || uv_cond_init(&loader->ending))
        abort(); /* as a failed small allocation does */
    while (loader->thread_count < MIN(MAX(backend->threads, MIN_THREADS), MAX_THREADS) &&
           uv_thread_create(&loader->threads[loader->thread_count], work, loader) == 0)
        loader->thread_count++;
    if (loader->thread_count == 0) {
        loader_free(loader);
        return err_set(err, ERR_OUT_OF_MEMORY, "the system refused threads to load with");
    }
    *ret = loader;
    return 0;
}

void loader_free(struct loader *loader)
{
    if (!loader)
        return;
    uv_mutex_lock(&loader->lock);
    loader->stopping = true;
    uv_cond_broadcast(&loader->arrival);
    uv_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->thread_count; i++)
        uv_thread_join(&loader->threads[i]);
    uv_cond_destroy(&loader->arrival);
    uv_cond_destroy(&loader->ending);
    uv_mutex_destroy(&loader->lock);
    free(loader);
}

void loader_submit(struct loader *loader, struct load_batch *load)
{
    load->begun = load->ended = 0;
    load->fault.code = ERR_NONE;
    uv_mutex_lock(&loader->lock);
    if (load->transfers.count)
        TAILQ_INSERT_TAIL(&loader->queue, load, link);
    uv_cond_broadcast(&loader->arrival);
    uv_mutex_unlock(&loader->lock);
}

bool loader_wait(struct loader *loader, struct load_batch *load, int ms)
{
    uv_mutex_lock(&loader->lock);
    while (ms < 0 && load->ended < load->transfers.count)
        uv_cond_wait(&loader->ending, &loader->lock);
    if (ms > 0 && load->ended < load->transfers.count)
        uv_cond_timedwait(&loader->ending, &loader->lock, (uint64_t)ms * NS_PER_MS);
    bool ended = load->ended == load->transfers.count;
    uv_mutex_unlock(&loader->lock);
    return ended;
}

void loader_cancel(struct loader *loader, struct load_batch *load)
{
    uv_mutex_lock(&loader->lock);
    drop_rest(loader, load, &(struct err){ ERR_CANCELLED, "the load was cancelled" });
    uv_mutex_unlock(&loader->lock);
    loader_wait(loader, load, -1);
}
