/* gpu.h: the life of a GPU. It is started for the first load, asked what other programs have left before each one, and
 * stopped when nothing is on it. All of that blocks, and so is done on a worker. For the loop thread. */
#pragma once

#include "engine/memory/host_cache.h"
#include "kernels/cuda/cuda.h"
#include "residency/device.h"

#include <uv.h>

struct gpu {
    struct devices *devices;
    uv_loop_t *loop;
    uv_async_t *changed;
    struct host_cache *host_cache;
    uint64_t limit; /* --vram-budget, or 0 */
    bool required;  /* by --device cuda */
    enum { MISSES_UNDECIDED, MISSES_COMPUTED, MISSES_COPIED } misses;

    bool started, busy;
    uint64_t own;          /* bytes that the backend keeps on the card, which are not on the ledger */
    struct account pinned; /* and in RAM, which are */
    uint64_t measured_at, measured_for;

    /* The worker's, while it is busy. */
    uv_work_t work;
    struct cuda_memory memory;
    uint64_t used; /* by the ledger, when that was read */
    bool running;
    struct err failure;
};

/* For devices that have a GPU, or it stays zeroed. */
void gpu_init(struct gpu *gpu, const struct device_options *options, struct devices *devices, uv_loop_t *loop,
              uv_async_t *changed);
void gpu_done(struct gpu *gpu); /* accepts a zeroed one */

/* 1 if it is running and its budget is up to date for this purpose, a number that differs from one load to the next.
 * Otherwise 0, and `changed` is signalled when to ask again; or -1 if it could not be started. */
MUST_USE int gpu_prepare(struct gpu *gpu, uint64_t purpose, struct err *err);

/* For when no model is on it. */
void gpu_rest(struct gpu *gpu);

/* NULL, or why it has stopped for good. */
const char *gpu_fault(const struct gpu *gpu);
