/* bench.h: what the tests of the CPU's kernels share. They hold every tier, the reference included, against definitions
 * in double precision. */
#pragma once

#include "tests/unit/specimens.h"
#include "tests/unit/support.h"

/* Runs the tests on each tier that this processor has. Their state is a bench. Returns an exit status. */
int run_on_each_isa(struct CMUnitTest *tests, size_t count);

void assert_near(double got, double wanted, double slack);
