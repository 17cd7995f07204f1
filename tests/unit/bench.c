#include "tests/unit/bench.h"

#include "kernels/cpu/cpu.h"

#include <math.h>

int run_on_each_isa(struct CMUnitTest *tests, size_t count)
{
    static struct bench bench;
    int failures = 0;
    for (size_t i = 0; i < count; i++)
        tests[i].initial_state = &bench;
    for (int i = 0; cpu_isa_name(i); i++) {
        bench = (struct bench){ cpu_open(cpu_isa_name(i), 3), 1 };
        failures += _cmocka_run_group_tests(cpu_isa_name(i), tests, count, NULL, NULL);
        clear(&bench);
        bench.backend->close(bench.backend);
    }
    return failures != 0;
}

void assert_near(double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance)) /* so that NaN fails */
        fail_msg("got %.9g, wanted %.9g within %.3g", got, wanted, tolerance);
}
