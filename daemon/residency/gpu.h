/* gpu.h: the life of a GPU. It is started for the first load, its free memory is measured before each load, and it is
 * stopped when nothing is on it. All of that blocks, and so runs on a worker. For the loop thread. */
#pragma once

#include "engine/memory/cpu_experts.h"
#include "kernels/backend.h"
#include "residency/device.h"

#include <uv.h>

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
    struct account pinned; /* the backend's pinned buffers, on RAM's budget */
    uint64_t measured_at, measured_for;

    /* These belong to the worker while `busy` is set. */
    uv_work_t work;
    struct backend_memory memory;
    uint64_t used; /* the budget's `used` when `memory` was read */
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

/* Gives an integrated GPU whatever of RAM's budget is unused. It does nothing for another GPU, or a zeroed one. */
void gpu_follow_ram(struct gpu *gpu);

/* Stops the GPU. No model may be on it. */
void gpu_rest(struct gpu *gpu);

/* NULL, or why the GPU has failed for good. */
const char *gpu_fault(const struct gpu *gpu);
