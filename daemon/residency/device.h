/* device.h: choosing backends and budgets for this machine. */
#pragma once

#include "engine/memory/budget.h"

/* After this many faults, the GPU is left alone. */
enum { MAX_GPU_FAULTS = 2 };

/* Zero, or "auto", leaves a choice to the machine. */
struct device_options {
    const char *device, *cpu_kernels, *expert_misses, *media_urls;
    int threads;
    uint64_t ram_budget, vram_budget;

    uint64_t prompt_cache_disk; /* the most bytes of prompts to keep in `home`, or 0 */
    const char *home;

    int gpu_faults; /* the faults that have made this daemon restart so far */

    /* Called on the loop when the GPU has failed for good, with a message for the open requests. */
    void (*on_gpu_fault)(void *context, const char *message);
    void (*on_gpu_found)(void *context); /* NULL, or called on the loop when a GPU appears after the start */
    void *context;
};

struct devices {
    struct memory_budget ram;
    struct memory_budget vram;    /* has no backend if there is no GPU to use; gpu.h sets its limit */
    bool integrated;              /* the GPU has no memory of its own, so `vram` is a part of `ram`'s limit */
    bool gpu_may_appear;          /* there is no GPU, but it is worth looking again */
    char unavailable_reason[384]; /* why the machine's GPU is not used, or "" if there is none to explain */
};

/* The RAM that models take through an integrated GPU, which `ram.used` leaves out. */
static inline uint64_t devices_gpu_ram(const struct devices *devices)
{
    return devices->integrated ? devices->vram.used : 0;
}

/* Fills in zeroed devices. Close their backends when done, even after a failure. */
MUST_USE int device_open(const struct device_options *options, struct devices *ret, struct err *err);

struct opened_gpu {
    struct backend *backend;
    struct backend_error error; /* why `backend` is NULL */
};

/* Looks for a GPU, which blocks. */
struct opened_gpu device_open_gpu(void);

/* Gives the devices that GPU, or else records and logs why there is none. */
void device_take_gpu(struct devices *devices, const struct opened_gpu *gpu);
