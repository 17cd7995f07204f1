/* gpu.h: the life of a GPU. It is started for the first load, its free memory is measured before each load and polled
 * while it runs, and it is stopped when nothing is on it. All of that blocks, and so runs on a worker. For the loop
 * thread. */
#pragma once

#include "engine/memory/cpu_experts.h"
#include "kernels/backend.h"
#include "residency/device.h"

#include <uv.h>

/* What a poll has found. */
struct gpu_change {
    uint64_t excess; /* the bytes that models should give back, since other programs are short */
    bool more_room;
};

struct gpu {
    struct devices *devices;
    uv_loop_t *loop;
    uv_async_t *changed;
    struct host_cache *host_cache;
    uint64_t limit;               /* --vram-budget, or 0 */
    bool required;                /* by --device cuda */
    struct miss_rates miss_rates; /* zero until they are measured */

    bool started, busy;
    uint64_t own;          /* the bytes that the backend itself keeps on the card, outside the budget */
    uint64_t driver;       /* the bytes of CUDA's context, or 0 if they are not known */
    struct account pinned; /* the backend's pinned buffers, on RAM's budget */
    uint64_t measured_at, measured_for;

    uint64_t total;       /* the card's memory */
    uint64_t polled_at;   /* by uv_hrtime(), as are the next two */
    uint64_t budget_at;   /* when the last poll began that set the budget */
    uint64_t alert_until; /* polls are frequent until then, since another program has been growing */
    struct gpu_change change;

    /* These belong to the worker while `busy` is set. */
    uv_work_t work;
    struct backend_memory memory;
    uint64_t used; /* the budget's `used` when `memory` was read */
    bool steady;   /* `used` did not change while `memory` was read */
    bool running;
    struct err failure;
};

/* Only for devices that have a GPU. Otherwise the struct stays zeroed. */
void gpu_init(struct gpu *gpu, const struct device_options *options, struct devices *devices, uv_loop_t *loop,
              uv_async_t *changed);
void gpu_done(struct gpu *gpu); /* accepts a zeroed one */

/* Returns 1 if the GPU is running and its budget is fresh for this `purpose`, a number that differs from one load to
 * the next. Returns 0 if it has started on that, and signals `changed` when to ask again. Returns -1 if the GPU could
 * not be started. */
MUST_USE int gpu_prepare(struct gpu *gpu, uint64_t purpose, struct err *err);

/* Starts measuring the card if that is due, and signals `changed` when it is done. No weights may be on their way to or
 * from the card. Returns the milliseconds until it should be called again, or -1, as for a GPU that is stopped. */
int64_t gpu_poll(struct gpu *gpu);

/* Returns what the last poll found, once. */
struct gpu_change gpu_take_change(struct gpu *gpu);

/* Whether the budget is from a poll that began at `time` or later. If not, a poll becomes due. */
bool gpu_budget_is_from(struct gpu *gpu, uint64_t time);

/* Gives an integrated GPU whatever of RAM's budget is unused. It does nothing for another GPU, or a zeroed one. */
void gpu_follow_ram(struct gpu *gpu);

/* Stops the GPU. No model may be on it. */
void gpu_rest(struct gpu *gpu);

/* NULL, or why the GPU has failed for good. */
const char *gpu_fault(const struct gpu *gpu);
