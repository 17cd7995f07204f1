#include "tests/unit/support.h"

#include "engine/sampler.h"

#include <math.h>

enum { SIZE = 5, SAMPLING = 20000 };

/* The logits of these probabilities, in an order that is not theirs. */
static const double chances[SIZE] = { 0.1, 0.4, 0.05, 0.3, 0.15 };

static struct sampling plain(double temperature)
{
    return (struct sampling){ .temperature = temperature, .top_p = 1, .repetition_penalty = 1, .seed = 7 };
}

static int32_t draw_next(struct sampler *sampler, const float *logits, bool only_even)
{
    int32_t token = sampler_sample(sampler, logits);
    if (only_even && token % 2)
        token = sampler_sample_among(sampler, logits, (int32_t[]){ 0, 2, 4 }, 3);
    sampler_accept(sampler, token);
    return token;
}

/* `weights` need not add up to 1. */
static void assert_shares(struct sampling sampling, bool only_even, const double weights[SIZE])
{
    float logits[SIZE];
    double total = 0, shares[SIZE] = { 0 };
    for (int i = 0; i < SIZE; i++) {
        logits[i] = (float)log(chances[i]) + 3;
        total += weights[i];
    }
    struct sampler *sampler = sampler_new(&sampling, SIZE, NULL, 0);
    for (int i = 0; i < SAMPLING; i++)
        shares[draw_next(sampler, logits, only_even)] += 1.0 / SAMPLING;
    sampler_free(sampler);
    for (int i = 0; i < SIZE; i++)
        if (!(fabs(shares[i] - weights[i] / total) <= (weights[i] > 0 ? 0.015 : 0))) /* four standard deviations */
            fail_msg("token %d came %g of the time, not %g", i, shares[i], weights[i] / total);
}

static void assert_draws(struct sampling sampling, const double weights[SIZE])
{
    assert_shares(sampling, false, weights);
}

TEST(temperature_reshapes_the_chances)
{
    assert_draws(plain(1), chances);
    assert_draws(plain(0.5), (double[]){ 0.01, 0.16, 0.0025, 0.09, 0.0225 });
    assert_draws(plain(0), (double[]){ 0, 1, 0, 0, 0 });
    assert_draws(plain(1e-320), (double[]){ 0, 1, 0, 0, 0 });
    assert_draws(plain(1e300), (double[]){ 1, 1, 1, 1, 1 });
}

TEST(each_filter_cuts_the_tail)
{
    struct sampling sampling = plain(1);
    sampling.top_k = 3;
    assert_draws(sampling, (double[]){ 0, 0.4, 0, 0.3, 0.15 });
    sampling.top_p = 0.8; /* of what top_k left: 0.7 is 82% of 0.85 */
    assert_draws(sampling, (double[]){ 0, 0.4, 0, 0.3, 0 });
    sampling.top_k = 99;
    assert_draws(sampling, (double[]){ 0, 0.4, 0, 0.3, 0.15 });
    sampling.top_p = 0;
    assert_draws(sampling, (double[]){ 0, 1, 0, 0, 0 });

    sampling = plain(1);
    sampling.min_p = 0.2;
    assert_draws(sampling, (double[]){ 0.1, 0.4, 0, 0.3, 0.15 });
    sampling.min_p = 1;
    assert_draws(sampling, (double[]){ 0, 1, 0, 0, 0 });
}

TEST(a_bias_scales_a_chance_or_bans_a_token)
{
    struct sampling sampling = plain(1);
    sampling.biases = (struct scored[]){ { 1, -1e30f }, { 2, logf(8) } };
    sampling.bias_count = 2;
    assert_draws(sampling, (double[]){ 0.1, 0, 0.4, 0.3, 0.15 });
}

TEST(drawing_again_gives_the_chances_among_those_allowed)
{
    assert_shares(plain(1), true, (double[]){ 0.1, 0, 0.05, 0, 0.15 });
    assert_shares(plain(0), true, (double[]){ 0, 0, 0, 0, 1 });
    assert_shares(plain(1e300), true, (double[]){ 1, 0, 1, 0, 1 });

    struct sampling sampling = plain(1);
    sampling.top_k = 2;
    assert_shares(sampling, true, (double[]){ 0.1, 0, 0, 0, 0.15 });
    sampling = plain(1);
    sampling.biases = (struct scored[]){ { 1, 1e30f }, { 2, logf(8) } };
    sampling.bias_count = 2;
    assert_shares(sampling, true, (double[]){ 0.1, 0, 0.4, 0, 0.15 });
}

static void assert_greedy(struct sampling sampling, const float logits[3], const char *wanted)
{
    struct sampler *sampler = sampler_new(&sampling, 3, (int32_t[]){ 0 }, 1);
    char got[8] = "";
    for (size_t i = 0; wanted[i]; i++)
        got[i] = (char)('0' + draw_next(sampler, logits, false));
    sampler_free(sampler);
    assert_string_equal(got, wanted);
}

TEST(penalties_count_the_right_tokens)
{
    struct sampling presence = plain(0), frequency = plain(0), repetition = plain(0);
    presence.presence_penalty = 1.5;
    frequency.frequency_penalty = 0.8;
    repetition.repetition_penalty = 2;
    assert_greedy(presence, (float[]){ 4, 3, 1 }, "0100");
    assert_greedy(frequency, (float[]){ 4, 3, 1 }, "001010");
    assert_greedy(repetition, (float[]){ 4, 3, 2.5f }, "1200"); /* the prompt's token counts from the start */
    assert_greedy(repetition, (float[]){ -1, -1.5f, -9 }, "100");
    repetition.repetition_window = 1;
    assert_greedy(repetition, (float[]){ 4, 3, 2.5f }, "1010");
}

TEST(the_best_come_in_order)
{
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        float logits[50];
        struct scored best[50];
        for (size_t i = 0; i < COUNT(logits); i++)
            logits[i] = (float)random_below(&seed, 20);
        int wanted = (int)random_below(&seed, 60), count = logits_best(logits, COUNT(logits), wanted, best);
        assert_int_equal(count, MIN(wanted, 50));
        for (int i = 0; i < count; i++) {
            int lookahead = 0;
            for (int token = 0; token < 50; token++)
                lookahead += logits[token] > best[i].score || (logits[token] == best[i].score && token < best[i].token);
            assert_int_equal(lookahead, i);
        }
    }
    assert_false(logits_are_finite((float[]){ 1, NAN, 2 }, 3));
    assert_false(logits_are_finite((float[]){ 1, 2, -INFINITY }, 3));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_reshapes_the_chances),
        cmocka_unit_test(each_filter_cuts_the_tail),
        cmocka_unit_test(a_bias_scales_a_chance_or_bans_a_token),
        cmocka_unit_test(drawing_again_gives_the_chances_among_those_allowed),
        cmocka_unit_test(penalties_count_the_right_tokens),
        cmocka_unit_test(the_best_come_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
