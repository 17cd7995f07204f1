/* Stands in for base/system_memory.c and base/memory_pressure.c. */
#include "tests/sim/toy.h"

#include "base/memory_pressure.h"
#include "base/system_memory.h"

struct toy_system toy_system;

static struct memory_pressure {
    void (*on_notice)(void *context);
    void *context;
} watcher;

struct system_memory system_memory_read(const char *root)
{
    (void)root;
    uint64_t left = toy_system.left - MIN(toy_system.left, toy_gpu.integrated ? toy_gpu.allocated : 0);
    uint64_t own = MIN(toy_device.allocated, left); /* the rest has been swapped out */
    toy_system.readings++;
    return (struct system_memory){ .available = left - own, .total = toy_system.total, .own = own };
}

struct memory_pressure *memory_pressure_watch(uv_loop_t *loop, void (*on_notice)(void *context), void *context)
{
    (void)loop;
    watcher = (struct memory_pressure){ on_notice, context };
    return &watcher;
}

void memory_pressure_stop(struct memory_pressure *pressure)
{
    if (pressure)
        pressure->on_notice = NULL;
}

void toy_system_leave(uint64_t bytes)
{
    bool less = bytes < toy_system.left;
    toy_system.left = bytes;
    if (less && watcher.on_notice)
        watcher.on_notice(watcher.context);
}
