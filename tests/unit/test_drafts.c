/* What lookup drafts, and when drafts are verified. */
#include "tests/unit/support.h"

#include "executor/spec/draft_len.h"
#include "executor/spec/ngram.h"

TEST(lookup_goes_on_from_the_longest_match)
{
    static const int32_t text[] = { 1, 2, 3, 4, 5, 6, 9, 2, 3, 7, 8, 1, 2, 3 };
    int32_t drafts[3];
    float acceptance[3];
    struct ngram *ngram = ngram_new(9);
    assert_int_equal(ngram_propose(ngram, text, 11, 3, drafts, acceptance), 0);
    assert_int_equal(ngram_propose(ngram, text, COUNT(text), 3, drafts, acceptance), 3);
    assert_memory_equal(drafts, text + 3, sizeof drafts);
    ngram_free(ngram);
}

TEST(lookup_repeats_a_short_loop_and_stops_at_a_picture)
{
    static const int32_t loop[] = { 1, 2, 1, 2 }, pictured[] = { 1, 2, 3, -5, -6, 1, 2 };
    int32_t drafts[5];
    float acceptance[5];
    struct ngram *first = ngram_new(COUNT(loop)), *second = ngram_new(COUNT(pictured));
    assert_int_equal(ngram_propose(first, loop, COUNT(loop), 5, drafts, acceptance), 5);
    assert_memory_equal(drafts, ((int32_t[]){ 1, 2, 1, 2, 1 }), sizeof drafts);
    assert_int_equal(ngram_propose(second, pictured, COUNT(pictured), 5, drafts, acceptance), 1);
    ngram_free(first);
    ngram_free(second);
}

/* The time of a text's second half, against that with no drafts, where each makes a pass so much longer. */
static float time_of(const int32_t *text, int length, float row_cost)
{
    struct ngram *ngram = ngram_new(length / 2);
    struct verify_costs verify_costs = { 0 };
    float total = 0;
    for (int end = length / 2; end < length; end++) {
        int32_t drafts[MAX_DRAFT_TOKENS];
        float acceptance[MAX_DRAFT_TOKENS];
        int found = ngram_propose(ngram, text, end, MIN(MAX_DRAFT_TOKENS, length - end - 1), drafts, acceptance);
        int count = draft_len_choose(&verify_costs, acceptance, found, 0).drafts;
        draft_len_record(&verify_costs, count, 1 + row_cost * (float)count);
        total += 1 + row_cost * (float)count;
        for (int i = 0; i < count && drafts[i] == text[end]; i++)
            end++;
    }
    ngram_free(ngram);
    return 2 * total / (float)length;
}

TEST(drafts_are_checked_only_while_they_pay)
{
    enum { HALF = 1000 };
    int32_t copied[2 * HALF], noise[2 * HALF];
    uint32_t seed = 1;
    for (int i = 0; i < 2 * HALF; i++) {
        noise[i] = (int32_t)((seed = seed * 1664525 + 1013904223) >> 29); /* which matches often, and in vain */
        copied[i] = i % HALF;
    }
    assert_true(time_of(copied, 2 * HALF, 0.2f) < 0.3f);
    assert_true(time_of(copied, 2 * HALF, 1.5f) < 1.05f);
    assert_true(time_of(noise, 2 * HALF, 0.4f) < 1.01f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_goes_on_from_the_longest_match),
        cmocka_unit_test(lookup_repeats_a_short_loop_and_stops_at_a_picture),
        cmocka_unit_test(drafts_are_checked_only_while_they_pay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
