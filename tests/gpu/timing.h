/* timing.h: what each operation of each target costs on the GPU. Both print a table, and return false after a fault.
 */
#pragma once

#include "tests/gpu/rig.h"

/* A quick run uses tiny shapes, only to test this code. */
bool print_timings(const struct rig *rig, bool quick);

/* Launches and bytes for each decoded token, which the emulator counts as well as a GPU. */
bool print_launches(struct backend *backend);
