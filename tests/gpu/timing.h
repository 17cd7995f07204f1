/* timing.h: what each operation of each target costs on the GPU. */
#pragma once

#include "tests/gpu/rig.h"

/* Prints a table, and returns false after a fault. A quick run uses tiny shapes, only to test this code. */
bool print_timings(const struct rig *rig, bool quick);
