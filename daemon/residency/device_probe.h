/* device_probe.h: what is measured on a GPU when it is first started. These functions block, and need both backends
 * idle. */
#pragma once

#include "base/err.h"
#include "engine/memory/cpu_experts.h"

/* Checks the GPU's kernels against the reference. */
MUST_USE int device_probe_selfcheck(struct backend *gpu, struct err *err);

/* All the rates are zero if there was no memory to measure them. */
struct miss_rates device_probe_miss_rates(struct backend *host, struct backend *gpu);

/* The bytes a second that a copy within the GPU reads and writes, or 0 if there was no memory to measure that. */
double device_probe_bandwidth(struct backend *gpu);
