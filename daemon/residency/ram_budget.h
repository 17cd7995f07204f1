/* ram_budget.h: keeps the RAM budget at what other programs leave, when the user has set none. It measures while
 * requests are open and for a few seconds after a notice from the kernel, so an idle daemon sleeps. For the loop
 * thread. */
#pragma once

#include "residency/device.h"

#include <uv.h>

/* Set the first three fields, and zero the rest. */
struct ram_budget {
    struct devices *devices; /* it sets the limit of their RAM, if that `follows_system` */
    uv_loop_t *loop;
    uv_async_t *wake; /* signalled at a notice from the kernel */

    uint64_t ceiling;   /* a little above the budget, so that noise evicts nothing */
    uint64_t polled_at; /* by uv_hrtime(), as is the next */
    uint64_t alert_until;
    bool watching;
    struct memory_pressure *pressure;
};

/* Sets the budget from what the system has now. It may then be less than is in use. It stays as it was if the
 * system cannot be read. */
void ram_budget_measure(struct ram_budget *tracker);

/* Measures if that is due. Returns the bytes that should be freed, which are 0 between measurements. */
uint64_t ram_budget_poll(struct ram_budget *tracker);

/* Milliseconds until ram_budget_poll() should be called, or -1. `busy` says that requests are open. */
int64_t ram_budget_next_poll(const struct ram_budget *tracker, bool busy);

/* Has it go on measuring for a few seconds, with or without requests. */
void ram_budget_stay_alert(struct ram_budget *tracker);

/* Starts or stops listening for the kernel's notices, which are of use only while the daemon holds a model. */
void ram_budget_watch(struct ram_budget *tracker, bool wanted);
