#include "residency/ram_budget.h"

#include "base/log.h"
#include "base/memory_pressure.h"
#include "base/system_memory.h"

enum { NS_PER_MS = 1000000 };

/* The kernel may send only one notice in two seconds, so moed goes on measuring for longer than that. */
static const uint64_t ALERT_NS = 3000ull * NS_PER_MS;

/* What is left to the system: a tenth of what moed could have, and no less than a 32nd of all, up to 1 GiB. */
static uint64_t margin_of(uint64_t capacity, uint64_t total)
{
    return MIN(capacity, MAX(capacity / 10, MIN(total / 32, UINT64_C(1) << 30)));
}

static uint64_t ram_used(const struct ram_budget *tracker)
{
    return tracker->devices->ram.used + devices_gpu_ram(tracker->devices);
}

void ram_budget_measure(struct ram_budget *tracker)
{
    struct memory_budget *budget = &tracker->devices->ram;
    if (!budget->follows_system)
        return;
    /* The budget also counts room that has not been filled yet, and the process also has memory that no budget counts.
     * Only what both count is memory that the system has already given to models. So is what an
     * integrated GPU holds, although the kernel does not count that as the process's. */
    struct system_memory system = system_memory_read("");
    if (system.total == 0)
        return;
    uint64_t used = budget->used, capacity = system.available + MIN(system.own, used);
    if (tracker->devices->integrated)
        capacity = MIN(capacity + devices_gpu_ram(tracker->devices), system.total);
    uint64_t margin = margin_of(capacity, system.total);
    budget->limit = capacity - margin;
    tracker->ceiling = capacity - margin + margin / 4;
}

/* The time that another program would need to use up the room below the ceiling, at about 4 GB/s. */
static uint64_t next_measurement(const struct ram_budget *tracker)
{
    enum { BYTES_PER_NS = 4, SHORTEST_NS = 20 * NS_PER_MS, LONGEST_NS = 1000 * NS_PER_MS };
    uint64_t used = ram_used(tracker), room = tracker->ceiling - MIN(used, tracker->ceiling);
    return tracker->polled_at + MIN(MAX(room / BYTES_PER_NS, SHORTEST_NS), LONGEST_NS);
}

uint64_t ram_budget_poll(struct ram_budget *tracker)
{
    const struct memory_budget *budget = &tracker->devices->ram;
    if (!budget->follows_system || uv_hrtime() < next_measurement(tracker))
        return 0;
    tracker->polled_at = uv_hrtime();
    ram_budget_measure(tracker);
    uint64_t used = ram_used(tracker);
    return used > tracker->ceiling ? used - budget->limit + budget_headroom(budget->limit) : 0;
}

int64_t ram_budget_next_poll(const struct ram_budget *tracker, bool busy)
{
    uint64_t now = uv_hrtime(), due = next_measurement(tracker);
    if (!tracker->devices->ram.follows_system || !(busy || now < tracker->alert_until))
        return -1;
    return (int64_t)((due - MIN(now, due)) / NS_PER_MS) + 1;
}

void ram_budget_stay_alert(struct ram_budget *tracker)
{
    tracker->alert_until = uv_hrtime() + ALERT_NS;
}

/* Notices can come by the thousand. While the alert lasts, a timer is already running. */
static void on_notice(void *context)
{
    struct ram_budget *tracker = context;
    if (uv_hrtime() >= tracker->alert_until) {
        tracker->polled_at = 0;
        uv_async_send(tracker->wake);
    }
    ram_budget_stay_alert(tracker);
}

void ram_budget_watch(struct ram_budget *tracker, bool wanted)
{
    if (!tracker->devices->ram.follows_system || wanted == tracker->watching)
        return;
    tracker->watching = wanted;
    memory_pressure_stop(tracker->pressure);
    tracker->pressure = wanted ? memory_pressure_watch(tracker->loop, on_notice, tracker) : NULL;
    if (wanted && !tracker->pressure)
        log_warning("this kernel does not tell moed of memory pressure, so an idle model gives way only at the next "
                    "request, or when its keep_alive ends");
}
