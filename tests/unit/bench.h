/* bench.h: what the tests of the CPU's kernels share. They compare every instruction set, the reference included, with
 * definitions in double precision. */
#pragma once

#include "tests/unit/specimens.h"
#include "tests/unit/support.h"

/* Runs the tests on each instruction set that this processor has. Their state is a bench. Returns an exit status. */
int run_on_each_isa(struct CMUnitTest *tests, size_t count);

void assert_near(double got, double wanted, double tolerance);
