/* device.h: choosing backends and budgets for this machine. */
#pragma once

#include "engine/memory/budget.h"

/* After so many, the GPU is left alone. */
enum { MAX_GPU_FAULTS = 2 };

/* Zero, or "auto", leaves a choice to the machine. */
struct device_options {
    const char *device, *cpu_kernels, *expert_misses, *media_urls;
    int threads;
    uint64_t ram_budget, vram_budget;

    int gpu_faults; /* that have made this daemon start again */

    /* Called on the loop when the GPU has failed for good, with a message for the open requests. */
    void (*on_gpu_fault)(void *context, const char *message);
    void *context;
};

struct devices {
    struct memory_budget ram;
    struct memory_budget vram;    /* with no backend if there is no GPU to use; see gpu.h for its budget */
    char unavailable_reason[384]; /* why a GPU is not being used, or "" if that is no news */
};

/* Fills in a zeroed one. Close its backends when done, even after a failure. */
MUST_USE int device_open(const struct device_options *options, struct devices *ret, struct err *err);
