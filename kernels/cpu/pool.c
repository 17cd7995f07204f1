/* A job ends when its items are done, without waiting for every thread to arrive. So a thread that has lost its core to
 * another program delays nobody, unless it holds an item. */
#include "kernels/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* A thread waits about a millisecond before it sleeps, which covers the sampling between two decode steps. */
enum { SPINS = 1000, YIELDS = 2000 };

struct pool {
    alignas(64) atomic_int unclaimed; /* a thread that claims an item may read the job until that item is done */
    pool_fn *fn;
    void *context;
    int items;
    alignas(64) atomic_int unfinished;
    alignas(64) atomic_int sleepers;
    atomic_int numbered;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
    int started;
    pthread_t threads[];
};

static void relax(unsigned waited)
{
    if (waited >= SPINS)
        sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void work(struct pool *pool, int thread)
{
    int left = atomic_load(&pool->unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->fn(pool->context, pool->items - left, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
        left = atomic_load(&pool->unclaimed);
    }
}

/* Returns false when the pool is stopping. */
static bool await_job(struct pool *pool)
{
    for (unsigned waited = 0; waited < SPINS + YIELDS; waited++) {
        if (atomic_load(&pool->unclaimed) > 0)
            return true;
        relax(waited);
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (atomic_load(&pool->unclaimed) == 0 && !pool->stopping)
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    bool stopping = pool->stopping;
    pthread_mutex_unlock(&pool->lock);
    return !stopping;
}

static void *serve(void *argument)
{
    struct pool *pool = argument;
    int thread = atomic_fetch_add(&pool->numbered, 1) + 1;
    while (await_job(pool))
        work(pool, thread);
    return NULL;
}

static void wake_all(struct pool *pool, bool stopping)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = stopping;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
}

struct pool *pool_new(int threads)
{
    struct pool *pool = aligned_alloc(64, (sizeof *pool + threads * sizeof *pool->threads + 63) / 64 * 64);
    if (!pool)
        return NULL;
    memset(pool, 0, sizeof *pool);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (; pool->started < threads - 1; pool->started++) {
        if (pthread_create(&pool->threads[pool->started], NULL, serve, pool) != 0) {
            pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    wake_all(pool, true);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_run(struct pool *pool, pool_fn *fn, void *context, int items)
{
    if (items == 1) {
        fn(context, 0, 0);
        return;
    }
    pool->fn = fn;
    pool->context = context;
    pool->items = items;
    atomic_store(&pool->unfinished, items);
    atomic_store(&pool->unclaimed, items);
    if (atomic_load(&pool->sleepers) > 0)
        wake_all(pool, false);
    work(pool, 0);
    for (unsigned waited = 0; atomic_load(&pool->unfinished) > 0; waited++)
        relax(waited);
}
