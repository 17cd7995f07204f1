#include "engine/memory/expert_prefetch.h"

static bool has_vacancy(const struct expert_prefetch *prefetch)
{
    return !prefetch->started && prefetch->count < MAX_PREFETCHED;
}

static void pick(struct expert_cache *cache, struct slot *slot, int expert)
{
    struct expert_prefetch *prefetch = &cache->prefetch;
    if (prefetch->count == 0)
        prefetch->load.transfers.count = 0;
    expert_cache_assign(cache, slot, expert, COPY_NEVER, &prefetch->load.transfers);
    slot->pins = 1;
    slot->used = cache->missed_at[expert];
    prefetch->slots[prefetch->count++] = slot;
}

/* A missed expert evicts another only if it has been wanted twice since the other was last used. */
void expert_prefetch_consider(struct expert_cache *cache, int expert)
{
    uint64_t before = cache->missed_at[expert];
    cache->missed_at[expert] = 1 + ++cache->clock;
    struct slot *victim =
        has_vacancy(&cache->prefetch) && cache->slot_of[expert] < 0 ? expert_cache_victim(cache) : NULL;
    if (victim && (victim->expert < 0 || victim->used < before))
        pick(cache, victim, expert);
}

void expert_prefetch_complete(struct expert_cache *cache)
{
    int count = cache->moe->count;
    for (int expert = 0; expert < count && cache->slot_count == count && has_vacancy(&cache->prefetch); expert++)
        if (cache->slot_of[expert] < 0)
            pick(cache, expert_cache_victim(cache), expert);
}

void expert_prefetch_start(struct expert_cache *cache)
{
    struct expert_prefetch *prefetch = &cache->prefetch;
    if (prefetch->count > 0 && !prefetch->started)
        loader_submit(cache->loader, &prefetch->load);
    prefetch->started = prefetch->count > 0;
}

void expert_prefetch_poll(struct expert_cache *cache, int ms)
{
    struct expert_prefetch *prefetch = &cache->prefetch;
    if (!prefetch->started || !loader_wait(cache->loader, &prefetch->load, ms))
        return;
    while (prefetch->count) {
        struct slot *slot = prefetch->slots[--prefetch->count];
        slot->pins--;
        expert_cache_settle(cache, slot, !prefetch->load.fault.code);
    }
    prefetch->started = false;
}
