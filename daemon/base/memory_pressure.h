/* memory_pressure.h: the kernel's notices that memory is getting short, so that an idle daemon need not poll. A notice
 * is only a reason to measure: the kernel also sends one when it recycles the page cache. For the loop thread. */
#pragma once

#include <uv.h>

struct memory_pressure;

/* Subscribes to each kind of notice that this machine and its cgroups offer. NULL if they offer none. */
struct memory_pressure *memory_pressure_watch(uv_loop_t *loop, void (*on_notice)(void *context), void *context);

/* Accepts NULL. */
void memory_pressure_stop(struct memory_pressure *pressure);
