/* limbs.h: codes as unsigned bytes, inputs as signed ones, and their exact products, for whichever tier
 * includes it. A value too wide for the multiplier is taken as two digits. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/vector.h"

typedef uint32_t aliased_word __attribute__((may_alias));

static void round_row(struct rounded *out, const float *x, int size)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer */
    for (int at = 0; at < size; at += STEP, out++) {
        floats values[STEP / LANES], peaks = splat(0), damage = splat(0), sums[2] = { { 0 } };
        UNROLLED
        for (int i = 0; i < STEP / LANES; i++) {
            int first = MIN(at + i * LANES, size);
            values[i] = load_some(x + first, size - first);
            peaks = larger((floats)((words)values[i] & 0x7fffffff), peaks);
            damage = fused(values[i], splat(0), damage); /* NaN if a value is not finite, and so is all that follows */
        }
        float peak = largest_lane(peaks), inverse = peak > 1e-30f ? 127 / peak : 0;
        UNROLLED
        for (int i = 0; i < STEP / LANES; i++) {
            floats shifted = fused(values[i], splat(inverse), splat(rounder));
            store_i8(out->values + i * LANES, (ints)((words)shifted - (words)splat(rounder)));
            sums[i * LANES / (STEP / 2)] += shifted - rounder;
        }
        out->scale = peak / 127;
        out->half_sums[0] = out->scale * sum_of_lanes(sums[0] + damage);
        out->half_sums[1] = out->scale * sum_of_lanes(sums[1]);
        out->sum = out->half_sums[0] + out->half_sums[1];
    }
}

/* How a kind of code is multiplied: value = unit * (radix * high digit + low digit - zero). */
struct digits {
    int count, radix;
    int largest; /* digit */
    float unit, zero;
};

INLINE struct digits digits_of(enum element codes)
{
    if (codes == ELEMENT_E2M1)
        return (struct digits){ 1, 0, 24, 0.5f, 12 };
    if (codes == ELEMENT_TABLE4)
        return (struct digits){ 2, 128, 127, 1.0f / TABLE_UNIT, TABLE_UNIT };
    int bits = codes == ELEMENT_CURVE4 ? 8 : element_bits(codes);
    float zero = codes == ELEMENT_CURVE4 ? 128 : 0;
#ifndef add_quads
    if (bits == 8)
        return (struct digits){ 2, 16, 15, 1, zero };
#endif
    return (struct digits){ 1, 0, (1 << bits) - 1, 1, zero };
}

/* One quad's codes, a byte each. */
INLINE words gather_planes(int bits, const char *planes, int quad)
{
    words codes = { 0 };
    int low = 0;
    UNROLLED
    for (int width = 8; width > 0; width /= 2) {
        if (!(bits & width))
            continue;
        int shift = quad / width * width - low;
        words run = (words)load(planes + quad % width * PANEL * sizeof(uint32_t));
        codes |= (shift < 0 ? run << -shift : run >> shift) & 0x01010101u * (((1u << width) - 1) << low);
        planes += width * PANEL * sizeof(uint32_t);
        low += width;
    }
    return codes;
}

INLINE words digit_of(enum element codes, words quad, int digit, const struct code_table *table)
{
    static const uint8_t e2m1[16] = { 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0 };
#define WHOLE(value) (128 + (value))
#define LOW(value) WHOLE(value) % 16
#define HIGH(value) WHOLE(value) / 16
    static const uint8_t curve4[][16] = { { CURVE4_VALUES(WHOLE) }, { CURVE4_VALUES(LOW) }, { CURVE4_VALUES(HIGH) } };
    if (codes == ELEMENT_E2M1)
        return look_up(e2m1, quad);
    if (codes == ELEMENT_CURVE4)
        return look_up(curve4[digits_of(codes).count - 1 + digit], quad);
    if (codes == ELEMENT_TABLE4)
        return look_up(table->digits[digit], quad);
    return digits_of(codes).count == 1 ? quad : quad >> 4 * digit & 0x0f0f0f0f;
}

/* The sum over some quads of digits times inputs. */
struct tally {
    ints whole;
    shorts pairs; /* products that have yet to be widened */
};

INLINE words spread_quad(const struct rounded *x, int quad)
{
    return ((const aliased_word *)x->values)[quad] + (words){ 0 };
}

/* Adds one digit of quad `index` of `count`. All quads of one digit must come before any of the next. */
INLINE void add_quad(enum element codes, struct tally *tally, int digit, words digits, words x, int index, int count)
{
    int16_t factor = (int16_t)(digit ? digits_of(codes).radix : 1);
#ifdef add_quads
    tally->pairs = (shorts)add_quads(tally->pairs, digits, x);
    if (index + 1 < count)
        return;
    tally->whole += (ints)tally->pairs * factor;
#else
    int run = INT16_MAX / (2 * 127 * digits_of(codes).largest); /* products that fit in a short together */
    tally->pairs += multiply_pairs(digits, x);
    SETTLE(tally->pairs);
    if ((index + 1) % run && index + 1 < count)
        return;
    tally->whole += add_pairs(tally->pairs, factor);
    SETTLE(tally->whole);
#endif
    tally->pairs = (shorts){ 0 };
}

/* A strip's weights are scale * digits + shift. */
struct group {
    floats scale, shift;
};

/* Adds one of the `parts` of a step. */
INLINE floats add_tally(floats sum, struct tally tally, struct group group, const struct rounded *x, int parts,
                        int part)
{
    floats shifted = fused(group.shift, splat(parts == 1 ? x->sum : x->half_sums[part]), sum);
    return fused(__builtin_convertvector(tally.whole, floats), group.scale * x->scale, shifted);
}
