/* element.h: the types of number that weights and their scales are stored as, and one table of their traits.
 *
 * A code is a small integer that stands for a weight. To add a type of code, add a row to EACH_CODE: packing, the
 * reference, the SIMD kernels and the CUDA kernels are all generated from that table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum element_kind {
    KIND_FLOAT,       /* a weight as it is, with no scales */
    KIND_FP8,         /* an 8-bit float */
    KIND_BLOCK_SCALE, /* an integer multiple of its block's scale */
    KIND_UINT,        /* a code that is its own level */
    KIND_LOOKUP,      /* a 4-bit code that indexes the levels in its traits */
    KIND_PANEL_TABLE, /* a 4-bit code that indexes its matrix's own 16 values, from -1 to 1 */
};

/* The SIMD kernels multiply a code's level, an unsigned integer: value = unit * (level - zero). */
struct element_traits {
    int bits;
    enum element_kind kind;
    int bf16_pieces;  /* how many BF16 numbers the CUDA kernels add up to represent a value */
    unsigned scales;  /* a bit for each type of group scale that a code may have, besides F32 */
    bool half_groups; /* its groups may be of 16 columns */
    int max_level;
    float unit, zero;
    uint8_t levels[3][16]; /* for KIND_LOOKUP; if max_level is over 127, their low and high nibbles follow */
};

enum { TABLE_UNIT = 42 * 192 }; /* levels of TABLE4 from 0 to 1; bitsandbytes' FP4 values are whole 192nds */

// clang-format off
#define E2M1_LEVELS { { 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0 } }
#define IQ4_NL_VALUES(X) X(-127), X(-104), X(-83), X(-65), X(-49), X(-35), X(-22), X(-10), \
                         X(1), X(13), X(25), X(38), X(53), X(69), X(89), X(113)
#define INT8_LEVEL(value) (128 + (value))
#define INT8_LOW(value) (INT8_LEVEL(value) % 16)
#define INT8_HIGH(value) (INT8_LEVEL(value) / 16)
#define IQ4_NL_LEVELS { { IQ4_NL_VALUES(INT8_LEVEL) }, { IQ4_NL_VALUES(INT8_LOW) }, { IQ4_NL_VALUES(INT8_HIGH) } }
#define SCALE_BIT(name) (1u << ELEMENT_##name)
#define UINT_SCALES (SCALE_BIT(F16) | SCALE_BIT(BF16) | SCALE_BIT(INT8))

/* Each row is a name and then the fields of struct element_traits. E2M1 is FP4, and IQ4_NL is llama.cpp's. */
#define EACH_CODE(X)                                                                                                 \
    X(E2M1,   4, KIND_LOOKUP,      1, SCALE_BIT(E8M0) | SCALE_BIT(E4M3), true,  24,  0.5f, 12,  E2M1_LEVELS)         \
    X(IQ4_NL, 4, KIND_LOOKUP,      1, SCALE_BIT(F16) | SCALE_BIT(INT8),  false, 255, 1,    128, IQ4_NL_LEVELS)       \
    X(TABLE4, 4, KIND_PANEL_TABLE, 2, 0,                        true, 2 * TABLE_UNIT, 1.0f / TABLE_UNIT, TABLE_UNIT) \
    X(UINT2,  2, KIND_UINT,        1, UINT_SCALES | SCALE_BIT(NIBBLES),  true,  3,   1)                              \
    X(UINT3,  3, KIND_UINT,        1, UINT_SCALES,                       true,  7,   1)                              \
    X(UINT4,  4, KIND_UINT,        1, UINT_SCALES,                       false, 15,  1)                              \
    X(UINT5,  5, KIND_UINT,        1, UINT_SCALES,                       false, 31,  1)                              \
    X(UINT6,  6, KIND_UINT,        1, UINT_SCALES,                       true,  63,  1)                              \
    X(UINT8,  8, KIND_UINT,        1, SCALE_BIT(F16) | SCALE_BIT(BF16),  false, 255, 1)
#define EACH_ELEMENT(X)                                                                                    \
    X(F32,     32, KIND_FLOAT, 3)                                                                          \
    X(F16,     16, KIND_FLOAT, 2)                                                                          \
    X(BF16,    16, KIND_FLOAT, 1)                                                                          \
    X(E4M3,    8,  KIND_FP8,   1) /* it has no infinity */                                                 \
    X(E8M0,    8,  KIND_FP8)      /* a power of two, only for scales */                                    \
    EACH_CODE(X)                                                                                           \
    X(INT8,    8,  KIND_BLOCK_SCALE)                                                                       \
    X(NIBBLES, 8,  KIND_BLOCK_SCALE) /* a scale in the low half of a byte, and its offset in the high half */
#define ROW_NAME(name, ...) ELEMENT_##name,
#define ROW_BITS(name, bits, ...) bits,
#define ROW_TRAITS(name, ...) { __VA_ARGS__ },

enum element { EACH_ELEMENT(ROW_NAME) ELEMENT_COUNT };
// clang-format on

#ifdef __cplusplus
static constexpr struct element_traits ELEMENT_TRAITS[] = { EACH_ELEMENT(ROW_TRAITS) };
#else
static const struct element_traits ELEMENT_TRAITS[] = { EACH_ELEMENT(ROW_TRAITS) };
#endif

/* These two compare positions in the enum, which is quicker than reading the table. */
static inline bool element_is_float(enum element element)
{
    return element <= ELEMENT_BF16;
}

static inline bool element_is_code(enum element element)
{
    return element > ELEMENT_E8M0 && element < ELEMENT_INT8;
}

static inline int element_bits(enum element element)
{
    static const uint8_t bits[] = { EACH_ELEMENT(ROW_BITS) }; /* a dense copy, which is quicker to index */
    return bits[element];
}

/* Bytes that `count` take, one after another. */
static inline size_t element_bytes(enum element element, size_t count)
{
    return (count * element_bits(element) + 7) / 8;
}

/* values[index], for elements that are not codes. They need not be aligned. */
float element_value(enum element element, const void *values, size_t index);
void element_widen(enum element element, const void *values, size_t count, float *out);

float f16_to_float(uint16_t bits);

/* To the nearest, with ties to even. What is too large for F16 becomes the largest finite value. */
uint16_t f16_from_float(float value);
uint16_t bf16_from_float(float value);
