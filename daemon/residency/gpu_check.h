/* gpu_check.h: `moed --check-gpu`, which starts, checks and times the GPU as a daemon would, and serves nothing. */
#pragma once

#include "residency/device.h"

/* Prints each finding to stdout as it is made, on a line of the form "name: detail". `moe doctor --gpu` reads those. */
MUST_USE int gpu_check(struct device_options options, struct err *err);
