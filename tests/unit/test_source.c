/* Properties of the formats' readers, and of quantizing. Their values are checked end to end, against their producers'.
 */
#include "tests/unit/support.h"

#include "tests/fuzz/stored_matrix.h"

#include <math.h>

TEST(a_matrix_is_read_alike_in_any_pieces_or_refused_by_name)
{
    uint64_t seed = 1, bytes[6];
    int read = 0, rounds = 3000;
    for (int round = 0; round < rounds; round++) {
        for (size_t i = 0; i < COUNT(bytes); i++)
            bytes[i] = random_next(&seed);
        read += try_stored_matrix((struct dice){ (const uint8_t *)bytes, sizeof bytes });
    }
    assert_in_range(read, rounds / 4, rounds - rounds / 10);
}

enum { COLS = 75 };

/* The root of the mean square error; NaN if the row is refused. */
static double rounding_error(struct encoding encoding, const float *values)
{
    uint8_t codes[COLS];
    uint16_t scales[3], offsets[3];
    float panel[1024], back[COLS];
    struct unpacked plain = { codes, scales, offsets };
    if (!quantize_row(encoding, values, COLS, &plain))
        return NAN;
    encoding_pack(encoding, &plain, 1, COLS, panel);
    matrix_unpack_row(&(struct matrix){ encoding, 1, COLS, (struct devmem *)panel }, 0, back);
    double squares = 0;
    for (int i = 0; i < COLS; i++)
        squares += pow((double)back[i] - values[i], 2);
    return sqrt(squares / COLS);
}

/* Rounding to even steps errs by a step over the root of 12. */
TEST(quantizing_errs_as_rounding_must_at_any_size)
{
    uint64_t seed = 1;
    for (int power = -60; power <= 60; power += 10) {
        float values[COLS], size = ldexpf(1, power);
        for (int i = 0; i < COLS; i++)
            values[i] = size * ((float)random_below(&seed, 2001) / 1000 - 1);
        assert_true(rounding_error(encoding_q8, values) < 1.2 * size / 127 / sqrt(12));
        assert_true(rounding_error(encoding_q4, values) < 1.1 * size * 2 / 15 / sqrt(12));
    }
}

TEST(quantizing_keeps_zeros_and_constants_and_refuses_nan)
{
    float values[COLS] = { 0 };
    assert_true(rounding_error(encoding_q8, values) == 0);
    for (int i = STEP; i < COLS; i++)
        values[i] = -0.75f;
    assert_true(rounding_error(encoding_q4, values) == 0);
    values[COLS - 1] = NAN;
    assert_false(quantize_row(encoding_q8, values + COLS - 1, 1, &(struct unpacked){ 0 }));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_matrix_is_read_alike_in_any_pieces_or_refused_by_name),
        cmocka_unit_test(quantizing_errs_as_rounding_must_at_any_size),
        cmocka_unit_test(quantizing_keeps_zeros_and_constants_and_refuses_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
