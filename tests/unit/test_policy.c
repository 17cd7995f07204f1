/* The plans for memory, on cases worked out by hand and on thousands of random machines. */
#include "tests/unit/support.h"

#include "residency/policy.h"

TEST(only_the_least_recently_used_leaves_and_what_cannot_fit_disturbs_nothing)
{
    struct holder holders[] = { { 400 }, { 400 } };
    assert_int_equal(policy_plan(1000, 200, (struct appetite){ 1100, 1100 }, holders, 2).step, PLAN_REFUSE);
    assert_false(holders[0].evict || holders[1].evict);
    assert_int_equal(policy_plan(1000, 200, (struct appetite){ 500, 500 }, holders, 2).step, PLAN_WAIT);
    assert_true(holders[0].evict && !holders[1].evict);
}

TEST(an_idle_model_gives_up_just_enough_experts_before_its_trunk)
{
    struct holder holder = { 900, .spare = 700 };
    policy_plan(1000, 100, (struct appetite){ 350, 350 }, &holder, 1);
    assert_true(holder.shed == 250 && !holder.evict);
}

TEST(a_model_that_cannot_be_whole_leaves_a_small_one_alone)
{
    struct holder small = { 100 };
    struct plan plan = policy_plan(3200, 3100, (struct appetite){ 1000, 9000 }, &small, 1);
    assert_true(plan.step == PLAN_GO && plan.grant == 3000 && !small.evict);
}

TEST(a_small_model_need_not_wait_for_a_busy_one_that_streams)
{
    struct holder large = { 990, .spare = 600, .busy = true, .elastic = true };
    policy_plan(1000, 10, (struct appetite){ 110, 110 }, &large, 1);
    assert_true(large.shed == 100 && !large.evict);
}

enum { BUDGET = 1000, MOST_HOLDERS = 6 };

/* Does as the plan says, but lets a model that is leaving go only now and then. Returns the memory that is unused. */
static uint64_t carry_out(uint64_t *seed, struct holder *holders, uint64_t unused)
{
    for (struct holder *holder = holders; holder < holders + MOST_HOLDERS; holder++) {
        assert_true(holder->shed <= holder->spare && !(holder->evict && (holder->pinned || holder->shed)));
        assert_true(!holder->shed || holder->elastic || !(holder->pinned || holder->busy));
        uint64_t freed = holder->leaving && random_below(seed, 2) ? holder->used : holder->shed;
        unused += freed;
        *holder = (struct holder){
            holder->used - freed, holder->spare - MIN(freed, holder->spare), holder->pinned,
            holder->busy,         holder->elastic || holder->shed,           holder->leaving || holder->evict
        };
    }
    return unused;
}

TEST(whatever_can_fit_gets_its_memory_and_nothing_else_does)
{
    uint64_t seed = 1;
    int refusals = 0, rounds = 20000;
    for (int round = 0; round < rounds; round++) {
        struct holder holders[MOST_HOLDERS];
        uint64_t unused = BUDGET, fixed = 0;
        for (struct holder *holder = holders; holder < holders + MOST_HOLDERS; holder++) {
            *holder = (struct holder){ random_below(&seed, unused / 2 + 1) };
            holder->spare = random_below(&seed, 2) * random_below(&seed, holder->used + 1);
            uint64_t bits = random_next(&seed);
            holder->pinned = bits % 4 == 0;
            holder->busy = bits & 4;
            holder->elastic = bits & 8;
            unused -= holder->used;
            fixed += holder->pinned ? holder->used - holder->elastic * holder->spare : 0;
        }
        struct appetite more = { 1 + random_below(&seed, BUDGET) };
        more.most = more.least + random_below(&seed, 2) * random_below(&seed, 2 * BUDGET);

        struct plan plan;
        for (int waits = 0; (plan = policy_plan(BUDGET, unused, more, holders, MOST_HOLDERS)).step == PLAN_WAIT;
             waits++) {
            assert_true(waits < 100);
            unused = carry_out(&seed, holders, unused);
        }
        for (int i = 0; i < MOST_HOLDERS; i++)
            assert_false(holders[i].shed || holders[i].evict);
        assert_int_equal(plan.step == PLAN_REFUSE, fixed + more.least > BUDGET);
        if (plan.step == PLAN_GO)
            assert_in_range(plan.grant, more.least, MIN(more.most, unused));
        refusals += plan.step == PLAN_REFUSE;
    }
    assert_in_range(refusals, rounds / 20, rounds / 2);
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
