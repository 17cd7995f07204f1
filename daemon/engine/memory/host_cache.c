#include "engine/memory/host_cache.h"

#include "proto/util/mem.h"

#include <pthread.h>
#include <sys/queue.h>

/* Each copy is a memory mapping, and Linux allows a process 65,530 of those. */
enum { MAX_HOST_COPIES = 40000 };

struct host_copy {
    TAILQ_ENTRY(host_copy) link; /* in the cache's `idle` list, unless it is held */
    struct offloaded_model *offloaded;
    size_t place;
    struct allocation memory;
    int holds;
    bool filled;
};

struct host_cache {
    struct account account;
    pthread_mutex_t lock;
    TAILQ_HEAD(, host_copy) idle; /* the least recently used first */
    int count;
};

struct offloaded_model {
    struct host_cache *host_cache;
    _Atomic uint64_t bytes;
    atomic_bool load_pending;
    size_t count;
    struct host_copy *places[];
};

/* Removes a copy from the cache, and returns its memory. Call it with the lock held. */
static struct allocation forget(struct host_copy *host_copy)
{
    struct allocation memory = host_copy->memory;
    struct offloaded_model *offloaded = host_copy->offloaded;
    if (!host_copy->holds)
        TAILQ_REMOVE(&offloaded->host_cache->idle, host_copy, link);
    offloaded->places[host_copy->place] = NULL;
    offloaded->bytes -= host_copy->filled ? memory.size : 0;
    offloaded->host_cache->count--;
    free(host_copy);
    return memory;
}

static void discard(struct host_cache *host_cache, struct host_copy *host_copy)
{
    struct allocation memory = forget(host_copy);
    account_release(&host_cache->account, &memory);
}

static bool give_back(void *context)
{
    struct host_cache *host_cache = context;
    pthread_mutex_lock(&host_cache->lock);
    bool any = !TAILQ_EMPTY(&host_cache->idle);
    if (any)
        discard(host_cache, TAILQ_FIRST(&host_cache->idle));
    pthread_mutex_unlock(&host_cache->lock);
    return any;
}

struct host_cache *host_cache_new(struct memory_budget *budget)
{
    struct host_cache *host_cache = xcalloc(1, sizeof *host_cache);
    *host_cache = (struct host_cache){ { budget }, PTHREAD_MUTEX_INITIALIZER };
    TAILQ_INIT(&host_cache->idle);
    budget->reclaim = give_back;
    budget->cache = host_cache;
    return host_cache;
}

void host_cache_free(struct host_cache *host_cache)
{
    if (host_cache)
        host_cache->account.budget->reclaim = NULL;
    free(host_cache);
}

uint64_t host_cache_bytes(const struct host_cache *host_cache)
{
    return host_cache->account.used;
}

struct offloaded_model *offloaded_model_new(struct host_cache *host_cache, size_t count)
{
    struct offloaded_model *offloaded = xcalloc(1, sizeof *offloaded + count * sizeof *offloaded->places);
    offloaded->host_cache = host_cache;
    offloaded->count = count;
    return offloaded;
}

void offloaded_model_free(struct offloaded_model *offloaded)
{
    for (size_t place = 0; offloaded && place < offloaded->count; place++) {
        pthread_mutex_lock(&offloaded->host_cache->lock);
        if (offloaded->places[place])
            discard(offloaded->host_cache, offloaded->places[place]);
        pthread_mutex_unlock(&offloaded->host_cache->lock);
    }
    free(offloaded);
}

uint64_t offloaded_model_bytes(const struct offloaded_model *offloaded)
{
    return offloaded ? offloaded->bytes : 0;
}

struct host_copy *offloaded_model_find(struct offloaded_model *offloaded, size_t place)
{
    if (!offloaded)
        return NULL;
    pthread_mutex_lock(&offloaded->host_cache->lock);
    struct host_copy *host_copy =
        offloaded->places[place] && offloaded->places[place]->filled ? offloaded->places[place] : NULL;
    if (host_copy && host_copy->holds++ == 0)
        TAILQ_REMOVE(&offloaded->host_cache->idle, host_copy, link);
    pthread_mutex_unlock(&offloaded->host_cache->lock);
    return host_copy;
}

/* Marks all of the model's copies as recently used, so that other models' are evicted first. */
void offloaded_model_set_load_pending(struct offloaded_model *offloaded, bool load_pending)
{
    if (!offloaded || atomic_exchange(&offloaded->load_pending, load_pending) || !load_pending)
        return;
    for (size_t place = 0; place < offloaded->count; place++)
        host_copy_release(offloaded_model_find(offloaded, place), true);
}

/* Evicts until `size` bytes fit. Fresh memory is slow to touch, so a victim of that size leaves its memory in *ret.
 * Call it with the lock held. */
static bool make_room(struct offloaded_model *offloaded, size_t size, bool may_evict_own, struct allocation *ret)
{
    struct host_cache *host_cache = offloaded->host_cache;
    struct memory_budget *budget = host_cache->account.budget;
    if (size > budget->limit)
        return false;
    while (budget_unused(budget) < size || host_cache->count == MAX_HOST_COPIES) {
        struct host_copy *victim = TAILQ_FIRST(&host_cache->idle);
        if (!victim || (victim->offloaded == offloaded ? !may_evict_own : victim->offloaded->load_pending))
            return false;
        *ret = forget(victim); // NOLINT(clang-analyzer-unix.Malloc): it has left the list
        if (ret->size == size)
            return true;
        account_release(&host_cache->account, ret);
    }
    return true;
}

struct host_copy *offloaded_model_reserve(struct offloaded_model *offloaded, size_t place, size_t size,
                                          bool may_evict_own)
{
    if (!offloaded)
        return NULL;
    struct host_cache *host_cache = offloaded->host_cache;
    struct host_copy *host_copy = NULL;
    struct allocation memory = { 0 };
    pthread_mutex_lock(&host_cache->lock);
    if (!offloaded->places[place] && make_room(offloaded, size, may_evict_own, &memory)) {
        host_copy = offloaded->places[place] = xcalloc(1, sizeof *host_copy);
        *host_copy = (struct host_copy){ .offloaded = offloaded, place, memory, .holds = 1 };
        host_cache->count++;
    }
    pthread_mutex_unlock(&host_cache->lock);

    struct err ignored;
    if (host_copy && !memory.at &&
        account_allocate(&host_cache->account, size, "weights", &host_copy->memory, &ignored) < 0)
        host_copy_release(TAKE(host_copy), false);
    return host_copy;
}

void *host_copy_bytes(const struct host_copy *host_copy)
{
    return host_copy ? host_copy->memory.at : NULL;
}

void host_copy_release(struct host_copy *host_copy, bool filled)
{
    if (!host_copy)
        return;
    struct host_cache *host_cache = host_copy->offloaded->host_cache;
    pthread_mutex_lock(&host_cache->lock);
    if (filled && !host_copy->filled) {
        host_copy->filled = true;
        host_copy->offloaded->bytes += host_copy->memory.size;
    }
    if (!host_copy->filled)
        discard(host_cache, host_copy);
    else if (--host_copy->holds == 0)
        TAILQ_INSERT_TAIL(&host_cache->idle, host_copy, link);
    pthread_mutex_unlock(&host_cache->lock);
}
