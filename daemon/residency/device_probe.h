/* device_probe.h: what is measured on a GPU when it is first started. These functions block, and need both backends
 * idle. */
#pragma once

#include "base/err.h"
#include "kernels/backend.h"

/* Checks the GPU's kernels against the reference. */
MUST_USE int device_probe_selfcheck(struct backend *gpu, struct err *err);

/* The two ways to serve a missed expert that is in RAM, in bytes a second: computed by the CPU, or copied to the GPU.
 * Both are zero if there was no memory to measure them. */
struct miss_rates {
    double computed, copied;
};

struct miss_rates device_probe_miss_rates(struct backend *host, struct backend *gpu);
