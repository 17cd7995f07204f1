/* On the CPU or an integrated GPU, memory goes in this order:
 * 1. what a model would take from the others: idle models and caches, least recently used first;
 * 2. the coldest experts of models that are busy or pinned, which then read those from the disk;
 * 3. a load that is under way, which is planned again within the new budget.
 * With another GPU, RAM holds copies of weights, which go first, and then the idle models that run partly on the CPU.
 */
#include "residency/reclaim.h"

#include "base/log.h"
#include "residency/evict.h"
#include "residency/placement.h"

static bool is_freeing(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->resizing || resident->state == RESIDENT_FREEING ||
            (resident->state == RESIDENT_EVICTING && !resident->offloaded))
            return true;
    return false;
}

static bool cancel_load(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->state == RESIDENT_LOADING)
            break;
    if (resident)
        resident->progress.cancelled = true;
    return resident != NULL;
}

/* Unmapping holds up the loop, so only so much goes at a time. */
static bool drop_copies(struct memory_budget *ram, uint64_t bytes)
{
    enum { MAX_BYTES = 512 << 20 };
    uint64_t before = ram->used, target = before - MIN(before, MIN(bytes, MAX_BYTES));
    bool dropped = false;
    while (ram->used > target && ram->reclaim(ram->cache))
        dropped = true;
    return dropped;
}

/* A shortage takes many steps, and the log tells of the first. */
static void log_shortage(struct residency *residency)
{
    static const uint64_t QUIET_NS = 10000000000;
    uint64_t now = uv_hrtime();
    if (!residency->reclaimed_at || now - residency->reclaimed_at > QUIET_NS)
        log_info("the system is short of memory, so models are giving some back");
    residency->reclaimed_at = now;
}

bool reclaim_ram(struct residency *residency, uint64_t bytes)
{
    struct memory_budget *ram = &residency->devices.ram;
    if (is_freeing(residency))
        return true;
    bool freeing = residency_uses_vram(residency) ? drop_copies(ram, bytes) || placement_free_idle_ram(residency)
                                                  : evict_for_system(residency, bytes) ||
                                                        evict_cold_experts(residency, bytes) || cancel_load(residency);
    if (freeing) {
        log_shortage(residency);
        uv_async_send(residency->changed);
    }
    return freeing;
}
