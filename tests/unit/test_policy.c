/* The plans for memory, on cases worked out by hand and on thousands of random machines. */
#include "tests/unit/support.h"

#include "residency/policy.h"

TEST(only_the_least_recently_used_leaves_and_what_cannot_fit_disturbs_nothing)
{
    struct candidate holders[] = { { 400 }, { 400 } };
    assert_int_equal(policy_plan(1000, 200, (struct mem_range){ 1100, 1100 }, holders, 2).step, PLAN_REFUSE);
    assert_false(holders[0].evict || holders[1].evict);
    assert_int_equal(policy_plan(1000, 200, (struct mem_range){ 500, 500 }, holders, 2).step, PLAN_WAIT);
    assert_true(holders[0].evict && !holders[1].evict);
}

TEST(an_idle_model_gives_up_just_enough_experts_before_its_trunk)
{
    struct candidate candidate = { 900, .spare = 700 };
    policy_plan(1000, 100, (struct mem_range){ 350, 350 }, &candidate, 1);
    assert_true(candidate.reclaim == 250 && !candidate.evict);
}

TEST(a_model_that_cannot_be_whole_leaves_a_small_one_alone)
{
    struct candidate small = { 100 };
    struct evict_plan plan = policy_plan(3200, 3100, (struct mem_range){ 1000, 9000 }, &small, 1);
    assert_true(plan.step == PLAN_GO && plan.granted == 3000 && !small.evict);
}

TEST(a_small_model_need_not_wait_for_a_busy_one_that_streams)
{
    struct candidate large = { 990, .spare = 600, .busy = true, .partial = true };
    policy_plan(1000, 10, (struct mem_range){ 110, 110 }, &large, 1);
    assert_true(large.reclaim == 100 && !large.evict);
}

enum { BUDGET = 1000, MOST_HOLDERS = 6 };

/* Does as the plan says, but lets a model that is leaving go only now and then. Returns the memory that is unused. */
static uint64_t carry_out(uint64_t *seed, struct candidate *holders, uint64_t unused)
{
    for (struct candidate *candidate = holders; candidate < holders + MOST_HOLDERS; candidate++) {
        assert_true(candidate->reclaim <= candidate->spare &&
                    !(candidate->evict && (candidate->pinned || candidate->reclaim)));
        assert_true(!candidate->reclaim || candidate->partial || !(candidate->pinned || candidate->busy));
        uint64_t freed = candidate->leaving && random_below(seed, 2) ? candidate->used : candidate->reclaim;
        unused += freed;
        *candidate = (struct candidate){ candidate->used - freed,
                                         candidate->spare - MIN(freed, candidate->spare),
                                         candidate->pinned,
                                         candidate->busy,
                                         candidate->partial || candidate->reclaim,
                                         candidate->leaving || candidate->evict };
    }
    return unused;
}

TEST(whatever_can_fit_gets_its_memory_and_nothing_else_does)
{
    uint64_t seed = 1;
    int refusals = 0, stream = 20000;
    for (int round = 0; round < stream; round++) {
        struct candidate holders[MOST_HOLDERS];
        uint64_t unused = BUDGET, fixed = 0;
        for (struct candidate *candidate = holders; candidate < holders + MOST_HOLDERS; candidate++) {
            *candidate = (struct candidate){ random_below(&seed, unused / 2 + 1) };
            candidate->spare = random_below(&seed, 2) * random_below(&seed, candidate->used + 1);
            uint64_t bits = random_next(&seed);
            candidate->pinned = bits % 4 == 0;
            candidate->busy = bits & 4;
            candidate->partial = bits & 8;
            unused -= candidate->used;
            fixed += candidate->pinned ? candidate->used - candidate->partial * candidate->spare : 0;
        }
        struct mem_range more = { 1 + random_below(&seed, BUDGET) };
        more.max = more.min + random_below(&seed, 2) * random_below(&seed, 2 * BUDGET);

        struct evict_plan plan;
        for (int waits = 0; (plan = policy_plan(BUDGET, unused, more, holders, MOST_HOLDERS)).step == PLAN_WAIT;
             waits++) {
            assert_true(waits < 100);
            unused = carry_out(&seed, holders, unused);
        }
        for (int i = 0; i < MOST_HOLDERS; i++)
            assert_false(holders[i].reclaim || holders[i].evict);
        assert_int_equal(plan.step == PLAN_REFUSE, fixed + more.min > BUDGET);
        if (plan.step == PLAN_GO)
            assert_in_range(plan.granted, more.min, MIN(more.max, unused));
        refusals += plan.step == PLAN_REFUSE;
    }
    assert_in_range(refusals, stream / 20, stream / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_least_recently_used_leaves_and_what_cannot_fit_disturbs_nothing),
        cmocka_unit_test(an_idle_model_gives_up_just_enough_experts_before_its_trunk),
        cmocka_unit_test(a_model_that_cannot_be_whole_leaves_a_small_one_alone),
        cmocka_unit_test(a_small_model_need_not_wait_for_a_busy_one_that_streams),
        cmocka_unit_test(whatever_can_fit_gets_its_memory_and_nothing_else_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
