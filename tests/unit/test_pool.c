#include "tests/unit/support.h"

#include "kernels/cpu/pool.h"

#include <stdatomic.h>

enum { THREADS = 5, MOST_ITEMS = 40 };

struct tally {
    int runs[MOST_ITEMS];
    atomic_int inside[THREADS], clashes;
};

static void count(void *context, int item, int thread)
{
    struct tally *tally = context;
    tally->clashes += tally->inside[thread]++;
    tally->runs[item]++;
    tally->inside[thread]--;
}

TEST(each_item_runs_once_whether_the_threads_spin_or_sleep)
{
    struct pool *pool = pool_new(THREADS);
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        struct tally tally = { 0 };
        int items = (int)random_below(&seed, MOST_ITEMS + 1);
        pool_run(pool, count, &tally, items);
        for (int i = 0; i < MOST_ITEMS; i++)
            assert_int_equal(tally.runs[i], i < items);
        assert_int_equal(tally.clashes, 0);
        if (round % 1000 == 0)
            usleep(20000);
    }
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_item_runs_once_whether_the_threads_spin_or_sleep) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
