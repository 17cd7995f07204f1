/* On the CPU or an integrated GPU, memory goes in this order:
 * 1. what a model would take from the others: idle models and caches, least recently used first;
 * 2. the coldest experts of models that are busy or pinned, which then read those from the disk;
 * 3. a load that is under way, which is planned again within the new budget.
 * With another GPU, RAM holds copies of weights, which go first, and then the idle models that run partly on the CPU.
 * VRAM goes as in 1 and 2. */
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
static void log_shortage(struct residency *residency, const char *who)
{
    static const uint64_t QUIET_NS = 10000000000;
    uint64_t now = uv_hrtime();
    if (!residency->reclaimed_at || now - residency->reclaimed_at > QUIET_NS)
        log_info("%s is short of memory, so models are giving some back", who);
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
        log_shortage(residency, "the system");
        uv_async_send(residency->changed);
    }
    return freeing;
}

/* A full card hides how much more another program wants. So a daemon with no work frees a part of the card beyond the
 * excess, for that program to grow into. */
static void reclaim_vram(struct residency *residency, uint64_t excess)
{
    enum { IDLE_PART = 4 };
    uint64_t needed = excess + budget_headroom(residency->budget->limit);
    uint64_t wanted = residency_is_at_work(residency) ? needed : excess + residency->gpu.total / IDLE_PART;
    if (evict_for_system(residency, wanted) || evict_cold_experts(residency, needed)) {
        log_shortage(residency, "the GPU");
        uv_async_send(residency->changed);
    }
}

static void offer_room(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->holders > 0)
            evict_note_missing_experts(resident);
    residency->freed++;
    uv_async_send(residency->changed);
}

int64_t reclaim_follow_card(struct residency *residency)
{
    if (!residency_uses_vram(residency))
        return -1;
    struct gpu_change change = gpu_take_change(&residency->gpu);
    if (change.more_room)
        offer_room(residency);
    if (residency->suspended || evict_is_moving_memory(residency) || residency_is_freeing(residency))
        return -1;
    if (change.excess)
        reclaim_vram(residency, change.excess);
    return gpu_poll(&residency->gpu);
}
