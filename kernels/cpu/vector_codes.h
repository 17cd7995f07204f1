/* vector_codes.h: matrices of codes times rows rounded to bytes, for whichever tier includes it.
 *
 * A strip's codes for one step become unsigned bytes. The products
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
    shorts pairs[2]; /* by digit: products that have yet to be widened */
};

/* Adds quad `index` of `count`. */
INLINE void add_quad(enum element codes, struct tally *tally, int digit, words digits, const int8_t *inputs, int index,
                     int count)
{
    words x = *(const aliased_word *)inputs + (words){ 0 };
    int16_t factor = (int16_t)(digit ? digits_of(codes).radix : 1);
#ifdef add_quads
    tally->pairs[digit] = (shorts)add_quads(tally->pairs[digit], digits, x);
    if (index + 1 == count)
        tally->whole += (ints)tally->pairs[digit] * factor;
#else
    int run = INT16_MAX / (2 * 127 * digits_of(codes).largest); /* products that fit in a short together */
    tally->pairs[digit] += multiply_pairs(digits, x);
    if ((index + 1) % run == 0 || index + 1 == count) {
        tally->whole += add_pairs(tally->pairs[digit], factor);
        tally->pairs[digit] = (shorts){ 0 };
    }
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

/* What a panel's groups are relative to, and where the next one is. */
struct cursor {
    struct encoding encoding;
    const char *at;
    const struct code_table *table;
    struct group rows[STRIPS];
    floats offset_units[STRIPS];
};

/* Sets what a strip's next scales and offsets are multiplied by. */
INLINE void set_units(enum element codes, struct cursor *cursor, int strip, floats scale, floats offset)
{
    scale *= digits_of(codes).unit;
    cursor->rows[strip] = (struct group){ scale, scale * -(digits_of(codes).zero + (float)cursor->encoding.zero) };
    cursor->offset_units[strip] = offset;
}

INLINE void load_block(enum element codes, struct cursor *cursor)
{
    UNROLLED
    for (int s = 0; s < STRIPS; s++)
        set_units(codes, cursor, s, load_scales(ELEMENT_F16, cursor->at, s),
                  cursor->encoding.offsets ? load_offsets(ELEMENT_F16, cursor->at, s) : splat(0));
    cursor->at += panel_block_bytes(cursor->encoding);
}

INLINE void load_group_of(enum element scales, struct cursor *cursor, struct group *groups)
{
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        floats scale = load_scales(scales, cursor->at, s);
        groups[s] = (struct group){ scale * cursor->rows[s].scale, scale * cursor->rows[s].shift };
        if (cursor->encoding.offsets)
            groups[s].shift = fused(load_offsets(scales, cursor->at, s), cursor->offset_units[s], groups[s].shift);
    }
    cursor->at += element_bytes(scales, cursor->encoding.offsets && scales != ELEMENT_NIBBLES ? 2 * PANEL : PANEL);
}

INLINE bool may_have_blocks(enum element codes)
{
    return codes == ELEMENT_CURVE4 || (codes > ELEMENT_TABLE4 && codes < ELEMENT_UINT8);
}

/* Each branch is compiled for one kind of scale, and only for the codes that have that kind. */
INLINE void load_group(enum element codes, struct cursor *cursor, struct group *groups)
{
    enum element scales = cursor->encoding.scales;
    if (codes == ELEMENT_E2M1 && scales == ELEMENT_E8M0)
        load_group_of(ELEMENT_E8M0, cursor, groups);
    else if (codes == ELEMENT_E2M1 && scales == ELEMENT_E4M3)
        load_group_of(ELEMENT_E4M3, cursor, groups);
    else if (codes > ELEMENT_TABLE4 && scales == ELEMENT_BF16)
        load_group_of(ELEMENT_BF16, cursor, groups);
    else if ((codes > ELEMENT_TABLE4 || codes == ELEMENT_CURVE4) && scales == ELEMENT_F16)
        load_group_of(ELEMENT_F16, cursor, groups);
    else if (may_have_blocks(codes) && scales == ELEMENT_INT8)
        load_group_of(ELEMENT_INT8, cursor, groups);
    else if (codes == ELEMENT_UINT2 && scales == ELEMENT_NIBBLES)
        load_group_of(ELEMENT_NIBBLES, cursor, groups);
    else
        load_group_of(ELEMENT_F32, cursor, groups);
}

INLINE floats add_tally(floats sum, struct tally tally, struct group group, const struct rounded *x, int parts,
                        int part)
{
    floats shifted = fused(group.shift, splat(parts == 1 ? x->sum : x->half_sums[part]), sum);
    return fused(__builtin_convertvector(tally.whole, floats), group.scale * x->scale, shifted);
}

/* One step for one token. Each quad is used as soon as it is unpacked, and those that share a word are taken together,
 * which leaves little to keep in registers. */
INLINE void step_alone(enum element codes, int parts, const struct cursor *cursor, struct group groups[2][STRIPS],
                       const struct rounded *x, floats *sums)
{
    struct tally tallies[2][STRIPS] = { 0 };
    int quads = QUADS / parts;
    UNROLLED
    for (int i = 0; i < QUADS; i++) {
        int quad = codes == ELEMENT_UINT8 ? i : i / 2 + i % 2 * (QUADS / 2);
        UNROLLED
        for (int s = 0; s < STRIPS; s++) {
            words bytes = gather_planes(element_bits(codes), cursor->at + s * sizeof(words), quad);
            UNROLLED
            for (int digit = 0; digit < digits_of(codes).count; digit++)
                add_quad(codes, &tallies[quad / quads][s], digit, digit_of(codes, bytes, digit, cursor->table),
                         x->values + 4 * quad, parts == 1 ? i : quad % quads, quads);
        }
    }
    UNROLLED
    for (int i = 0; i < parts * STRIPS; i++)
        sums[i % STRIPS] = add_tally(sums[i % STRIPS], tallies[i / STRIPS][i % STRIPS], groups[i / STRIPS][i % STRIPS],
                                     x, parts, i / STRIPS);
}

/* One part of a step for one strip, which stays in registers while every token passes. */
INLINE void step_together(enum element codes, int parts, int part, int strip, const struct cursor *cursor,
                          struct group group, const struct rounded *x, const struct walk *walk)
{
    int quads = QUADS / parts, digits = digits_of(codes).count;
    words weights[QUADS];
    UNROLLED
    for (int i = 0; i < quads * digits; i++) {
        words bytes = gather_planes(element_bits(codes), cursor->at + strip * sizeof(words), part * quads + i / digits);
        weights[i] = digit_of(codes, bytes, i % digits, cursor->table);
    }
    float *sums = walk->sums + strip * LANES;
    for (int t = walk->tokens; t > 0; t--, x += LINE / STEP, sums += LINE_STRIDE) {
        struct tally tally = { 0 };
        UNROLLED
        for (int i = 0; i < quads * digits; i++)
            add_quad(codes, &tally, i % digits, weights[i], x->values + 4 * (part * quads + i / digits), i / digits,
                     quads);
        store(sums, add_tally(load(sums), tally, group, x, parts, part));
    }
}

/* A step is taken in two parts where it has two groups, or too many digits for the registers. `codes`, `parts` and
 * `alone` are constants wherever this is inlined. */
INLINE void run_walk(enum element codes, int parts, bool alone, const struct walk *walk)
{
    struct encoding encoding = walk->encoding;
    encoding.offsets &= codes > ELEMENT_TABLE4; /* which says to the compiler that the others have none */
    struct cursor cursor = { encoding, walk->panel + panel_column_at(encoding, walk->cols.first),
                             (const struct code_table *)(walk->panel + panel_table_at(encoding)) };
    struct group groups[2][STRIPS];
    floats sums[STRIPS];
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        floats scale = load_row_scales(encoding, walk->panel, s);
        set_units(codes, &cursor, s, scale, scale);
        groups[0][s] = cursor.rows[s];
        sums[s] = load(walk->sums + s * LANES);
    }

    const size_t step_bytes = element_bytes(codes, STEP * PANEL);
    const struct rounded *x = walk->x;
    for (int col = 0, count = walk->cols.count; col < count; col += STEP, x++, cursor.at += step_bytes) {
        UNROLLED
        for (size_t line = 0; line <= step_bytes; line += 64)
            __builtin_prefetch(cursor.at + line + CODES_PREFETCH_BYTES);
        if (may_have_blocks(codes) && encoding_has_blocks(encoding) && col % BLOCK == 0)
            load_block(codes, &cursor);
        if (encoding.group && !(col & (encoding.group - 1)))
            load_group(codes, &cursor, groups[0]);
        if (parts == 2 && codes != ELEMENT_UINT8 && codes != ELEMENT_CURVE4 && encoding.group == STEP / 2)
            load_group(codes, &cursor, groups[1]);
        else
            memcpy(groups[1], groups[0], sizeof groups[1]);
        if (alone) {
            step_alone(codes, parts, &cursor, groups, x, sums);
            continue;
        }
        UNROLLED
        for (int i = 0; i < parts * STRIPS; i++)
            step_together(codes, parts, i / STRIPS, i % STRIPS, &cursor, groups[i / STRIPS][i % STRIPS], x, walk);
    }
    if (alone)
        memcpy(walk->sums, sums, sizeof sums);
}

/* Two functions for each kind of code and number of parts: for one token, and for several. */
#define EACH_WALK(X)                                                                                              \
    X(E2M1, 1)                                                                                                    \
    X(E2M1, 2)                                                                                                    \
    X(CURVE4, 1) X(TABLE4, 2) X(UINT2, 1) X(UINT2, 2) X(UINT3, 1) X(UINT3, 2) X(UINT4, 1) X(UINT5, 1) X(UINT6, 1) \
        X(UINT6, 2) X(UINT8, 1)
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
