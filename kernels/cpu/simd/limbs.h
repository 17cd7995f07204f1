/* limbs.h: exact integer products of codes, as unsigned bytes, and inputs, as signed bytes. A code's level that is too
 * large for the multiply instruction is split into two limbs. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/vector.h"

typedef uint32_t aliased_word __attribute__((may_alias));

static void quantize_row_q8(struct q8_block *out, const float *x, int size)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer */
    for (int at = 0; at < size; at += STEP, out++) {
        floats values[STEP / LANES], peaks = splat(0), nan_check = splat(0), sums[2] = { { 0 } };
        UNROLLED
        for (int i = 0; i < STEP / LANES; i++) {
            int first = MIN(at + i * LANES, size);
            values[i] = load_some(x + first, size - first);
            peaks = larger((floats)((words)values[i] & 0x7fffffff), peaks);
            nan_check = fused(values[i], splat(0), nan_check); /* NaN if a value is not finite */
        }
        float peak = largest_lane(peaks), inverse = peak > 1e-30f ? 127 / peak : 0;
        UNROLLED
        for (int i = 0; i < STEP / LANES; i++) {
            floats shifted = fused(values[i], splat(inverse), splat(rounder));
            store_i8(out->values + i * LANES, (ints)((words)shifted - (words)splat(rounder)));
            sums[i * LANES / (STEP / 2)] += shifted - rounder;
        }
        out->scale = peak / 127;
        out->half_sums[0] = out->scale * sum_of_lanes(sums[0] + nan_check);
        out->half_sums[1] = out->scale * sum_of_lanes(sums[1]);
        out->sum = out->half_sums[0] + out->half_sums[1];
    }
}

/* How a type of code is multiplied: value = unit * (radix * high limb + low limb - zero). */
struct limbs {
    int count, radix;
    int largest; /* the largest limb */
    float unit, zero;
};

INLINE struct limbs limbs_of(enum element codes)
{
    const struct element_traits *traits = &ELEMENT_TRAITS[codes];
    if (traits->max_level > 255)
        return (struct limbs){ 2, 128, 127, traits->unit, traits->zero };
#ifndef add_quads /* without VNNI, two products of such levels would overflow a short */
    if (traits->max_level > 127)
        return (struct limbs){ 2, 16, 15, traits->unit, traits->zero };
#endif
    return (struct limbs){ 1, 0, traits->max_level, traits->unit, traits->zero };
}

/* Gathers one quad's codes from the bit planes, into a byte each. */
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

INLINE words limb_of(enum element codes, words quad, int limb, const struct code_table *table)
{
    if (ELEMENT_TRAITS[codes].kind == KIND_LOOKUP || element_has_codebook(codes))
        return look_up(ELEMENT_TRAITS[codes].levels[limbs_of(codes).count - 1 + limb], quad);
    if (ELEMENT_TRAITS[codes].kind == KIND_PANEL_TABLE)
        return look_up(table->limbs[limb], quad);
    return limbs_of(codes).count == 1 ? quad : quad >> 4 * limb & 0x0f0f0f0f;
}

/* The sum of limbs times inputs over some quads. */
struct int_sum {
    ints whole;
    shorts pairs; /* products that have yet to be widened */
};

INLINE words broadcast_quad(const struct q8_block *x, int quad)
{
    return ((const aliased_word *)x->values)[quad] + (words){ 0 };
}

/* Adds one limb of quad `index` of `count`. All quads of one limb must come before any of the next. */
INLINE void add_quad(enum element codes, struct int_sum *dot, int limb, words limbs, words x, int index, int count)
{
    int16_t factor = (int16_t)(limb ? limbs_of(codes).radix : 1);
#ifdef add_quads
    dot->pairs = (shorts)add_quads(dot->pairs, limbs, x);
    if (index + 1 < count)
        return;
    dot->whole += (ints)dot->pairs * factor;
#else
    int run = INT16_MAX / (2 * 127 * limbs_of(codes).largest); /* products that fit in a short together */
    dot->pairs += multiply_pairs(limbs, x);
    KEEP_IN_REGISTER(dot->pairs);
    if ((index + 1) % run && index + 1 < count)
        return;
    dot->whole += add_pairs(dot->pairs, factor);
    KEEP_IN_REGISTER(dot->whole);
#endif
    dot->pairs = (shorts){ 0 };
}

/* A strip's weights are scale * level + shift. */
struct group {
    floats scale, shift;
};

/* Scales the integer sum of one part of a step, and adds it to `sum`. */
INLINE floats add_scaled(floats sum, struct int_sum dot, struct group group, const struct q8_block *x, int parts,
                         int part)
{
    floats shifted = fused(group.shift, splat(parts == 1 ? x->sum : x->half_sums[part]), sum);
    return fused(__builtin_convertvector(dot.whole, floats), group.scale * x->scale, shifted);
}
