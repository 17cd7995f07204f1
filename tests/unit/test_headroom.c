/* The fixtures are made-up /proc and /sys trees, laid out as the kernel's cgroup manuals say. */
#include "tests/unit/support.h"

#include "base/headroom.h"

TEST(the_tightest_limit_above_the_process_counts_less_what_is_in_use)
{
    assert_int_equal(headroom_bytes("tests/fixtures/machines/free"), 8192000000);
    assert_int_equal(headroom_bytes("tests/fixtures/machines/v1"), 2000000000);
    assert_int_equal(headroom_bytes("tests/fixtures/machines/v2"), 3990000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_limit_above_the_process_counts_less_what_is_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
