/* The fixtures are made-up /proc and /sys trees, laid out as the kernel's cgroup manuals say. */
#include "tests/unit/support.h"

#include "base/system_memory.h"

TEST(the_tightest_limit_above_the_process_counts_less_what_is_in_use)
{
    struct system_memory unlimited = system_memory_read("tests/fixtures/machines/free"),
                         v1 = system_memory_read("tests/fixtures/machines/v1"),
                         v2 = system_memory_read("tests/fixtures/machines/v2");
    assert_int_equal(unlimited.available, 8192000000);
    assert_int_equal(unlimited.total, 16384000000);
    assert_int_equal(unlimited.own, 7168000);
    assert_int_equal(v1.available, 2000000000);
    assert_int_equal(v1.total, 3000000000);
    assert_int_equal(v2.available, 3950000000);
    assert_int_equal(v2.total, 4000000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_limit_above_the_process_counts_less_what_is_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
