/* vector_codes.h: matrices of codes times rows rounded to bytes, for whichever tier includes it.
 *
 * A strip's codes for one step become unsigned bytes, which stay in registers while every token passes. The products
 * are exact, and scales apply to their sums. A value too wide for the multiplier is taken as two digits. */
#pragma once

#include "kernels/cpu/tier.h"
#include "kernels/cpu/vector_scales.h"

enum { CODES_PREFETCH_BYTES = 2048 };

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
#ifndef add_quads
    if (codes == ELEMENT_UINT8)
        return (struct digits){ 2, 16, 15, 1 };
#endif
    return (struct digits){ 1, 0, (1 << element_bits(codes)) - 1, 1 };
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
    if (codes == ELEMENT_E2M1)
        return look_up(e2m1, quad);
    if (codes == ELEMENT_TABLE4)
        return look_up(table->digits[digit], quad);
    return digits_of(codes).count == 1 ? quad : quad >> 4 * digit & 0x0f0f0f0f;
}

/* factor * the sum over some quads of digits times inputs. */
INLINE ints dot(const words *digits, int largest, const int8_t *inputs, int quads, int16_t factor)
{
    ints sum = { 0 };
#ifdef add_quads
    (void)largest;
    UNROLLED
    for (int q = 0; q < quads; q++)
        sum = add_quads(sum, digits[q], ((const aliased_word *)inputs)[q] + (words){ 0 });
    return sum * factor;
#else
    int run = MIN(INT16_MAX / (2 * 127 * largest), quads); /* products that fit in a short together */
    shorts pairs = { 0 };
    UNROLLED
    for (int q = 0; q < quads; q++) {
        pairs += multiply_pairs(digits[q], ((const aliased_word *)inputs)[q] + (words){ 0 });
        if ((q + 1) % run == 0 || q + 1 == quads) {
            sum += add_pairs(pairs, factor);
            pairs = (shorts){ 0 };
        }
    }
    return sum;
#endif
}

/* Some steps of one panel, for some tokens. Inputs and sums are lines of a workspace, one to a token. */
struct walk {
    struct encoding encoding;
    const char *panel;
    struct range cols;
    const struct rounded *x;
    int tokens;
    float *sums;
};

/* A strip's weights are scale * digits + shift. */
struct group {
    floats scale, shift;
};

INLINE struct group load_group(struct encoding encoding, const char *at, int strip, struct group row)
{
    floats scale = load_scales(encoding.scales, at, strip);
    struct group group = { scale * row.scale, scale * row.shift };
    if (encoding.offsets)
        group.shift = fused(load_scales(encoding.scales, at + element_bytes(encoding.scales, PANEL), strip), row.scale,
                            group.shift);
    return group;
}

/* Adds one of the `parts` of a step, for one strip, to each token's sum. */
INLINE void add_part(enum element codes, int parts, int part, const char *planes, const struct code_table *table,
                     struct group group, const struct rounded *x, int tokens, float *sums)
{
    const struct digits digits = digits_of(codes);
    int quads = QUADS / parts;
    words weights[2][QUADS];
    UNROLLED
    for (int q = 0; q < quads; q++) {
        words quad = gather_planes(element_bits(codes), planes, part * quads + q);
        UNROLLED
        for (int digit = 0; digit < digits.count; digit++)
            weights[digit][q] = digit_of(codes, quad, digit, table);
    }
    for (int t = 0; t < tokens; t++, x += LINE / STEP, sums += LINE_STRIDE) {
        const int8_t *inputs = x->values + part * quads * 4;
        ints whole = dot(weights[0], digits.largest, inputs, quads, 1);
        if (digits.count == 2)
            whole += dot(weights[1], digits.largest, inputs, quads, (int16_t)digits.radix);
        floats shifted = fused(group.shift, splat(parts == 1 ? x->sum : x->half_sums[part]), load(sums));
        store(sums, fused(__builtin_convertvector(whole, floats), group.scale * x->scale, shifted));
    }
}

/* A step is taken in two parts where it has two groups, or too many digits for the registers. `codes`, `parts` and
 * `alone` are constants wherever this is inlined. */
INLINE void run_walk(enum element codes, int parts, bool alone, const struct walk *walk)
{
    const struct encoding encoding = walk->encoding;
    const struct code_table *table = (const struct code_table *)(walk->panel + panel_table_at(encoding));
    struct group rows[STRIPS], groups[STRIPS];
    float own[PANEL];
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        floats scale = load_row_scales(encoding, walk->panel, s) * digits_of(codes).unit;
        groups[s] = rows[s] = (struct group){ scale, scale * -(digits_of(codes).zero + (float)encoding.zero) };
        store(own + s * LANES, load(walk->sums + s * LANES));
    }

    size_t step_bytes = element_bytes(codes, STEP * PANEL), group_bytes = panel_group_bytes(encoding);
    bool two_groups = parts == 2 && encoding.group == STEP / 2;
    const char *at = walk->panel + panel_column_at(encoding, walk->cols.first);
    const struct rounded *x = walk->x;
    for (int col = 0, count = walk->cols.count; col < count; col += STEP, x++) {
        bool fresh = encoding.group && !(col & (encoding.group - 1));
        const char *planes = at + (fresh ? group_bytes << two_groups : 0);
        UNROLLED
        for (size_t line = 0; line <= step_bytes; line += 64)
            __builtin_prefetch(at + line + CODES_PREFETCH_BYTES);
        UNROLLED
        for (int s = 0; s < STRIPS; s++) {
            UNROLLED
            for (int part = 0; part < parts; part++) {
                if (part ? two_groups : fresh)
                    groups[s] = load_group(encoding, at + part * group_bytes, s, rows[s]);
                add_part(codes, parts, part, planes + s * sizeof(words), table, groups[s], x, alone ? 1 : walk->tokens,
                         (alone ? own : walk->sums) + s * LANES);
            }
        }
        at = planes + step_bytes;
    }
    if (alone)
        memcpy(walk->sums, own, sizeof own);
}

/* Two functions for each kind of code and number of parts: for one token, and for several. */
#define EACH_WALK(X) \
    X(E2M1, 1) X(E2M1, 2) X(TABLE4, 2) X(UINT2, 1) X(UINT3, 1) X(UINT4, 1) X(UINT5, 1) X(UINT6, 1) X(UINT8, 1)
#define DEFINE_WALK(e, parts)                                                             \
    static void walk_##e##_##parts(const struct walk *walk)                               \
    {                                                                                     \
        if (walk->tokens == 1)                                                            \
            run_walk(ELEMENT_##e, MAX(parts, digits_of(ELEMENT_##e).count), true, walk);  \
        else                                                                              \
            run_walk(ELEMENT_##e, MAX(parts, digits_of(ELEMENT_##e).count), false, walk); \
    }
#define LIST_WALK(e, parts) [ELEMENT_##e][(parts)-1] = walk_##e##_##parts,

EACH_WALK(DEFINE_WALK)
static void (*const walks[ELEMENT_COUNT][2])(const struct walk *) = { EACH_WALK(LIST_WALK) };

/* sums[t][r] = matrix[rows.first + r][cols] . x[t], or += that unless `cols`, which starts at a line, is the first. */
static void multiply_codes(const struct matrix *matrix, struct range rows, struct range cols, const struct rounded *x,
                           int tokens, float *sums)
{
    struct encoding encoding = matrix->encoding;
    size_t size = panel_bytes(encoding, matrix->cols);
    bool halves = encoding.group == STEP / 2 || encoding.values == ELEMENT_TABLE4;
    for (int t = 0; t < tokens && cols.first == 0; t++)
        memset(sums + t * LINE_STRIDE, 0, roundup(rows.count, PANEL) * sizeof *sums);
    for (int row = 0; row < rows.count; row += PANEL) {
        const char *panel = (const char *)matrix->panels + (rows.first + row) / PANEL * size;
        walks[encoding.values][halves](&(struct walk){ encoding, panel, cols, x, tokens, sums + row });
    }
}
