/* device_probe.h: what is found out about a GPU when it is first started. These block, and need both backends idle. */
#pragma once

#include "base/err.h"
#include "kernels/backend.h"

/* Runs the self-check on it. */
MUST_USE int device_probe_selfcheck(struct backend *gpu, struct err *err);

/* Bytes a second at which a missed expert gets from RAM through the host's kernels, and to the GPU. Zero if there was
 * no memory to try. */
struct miss_rates {
    double computed, copied;
};

struct miss_rates device_probe_miss_rates(struct backend *host, struct backend *gpu);
