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
    KIND_CODEBOOK,    /* a lookup code that is stored as part of an index; see codebook.h */
};

struct codebook_traits {
    int step_bits;                         /* of a row's 32 columns: the fields below, and any padding */
    int sign_bits, scale_bits, index_bits; /* there are two scales if the element has half groups */
    int entry_cols;                        /* 4 or 8 */
    int first;                             /* of its entries, in codebook_entries */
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
    uint8_t levels[3][16]; /* for lookup codes; if max_level is over 127, their low and high nibbles follow */
    struct codebook_traits codebook;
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

#define IQ1_LEVELS { { 1, 5, 9, 0, 0, 0, 0, 0, 0, 4, 8 } }
#define IQ2_LEVELS { { 51, 68, 86, 0, 0, 0, 0, 0, 35, 18, 0 } }
#define IQ3_XXS_LEVELS { { 33, 37, 41, 45, 49, 53, 57, 62, 29, 25, 21, 17, 13, 9, 5, 0 } }
#define IQ3_S_LEVELS { { 8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 4, 3, 2, 1, 0 } }
#define TQ1_LEVELS { { 0, 1, 2 } }
#define Q1_LEVELS { { 0, 0, 0, 0, 0, 0, 0, 0, 1 } }

enum { IQ1_AT = 0, IQ2_XXS_AT = 2048, IQ2_XS_AT = 2304, IQ2_S_AT = 2816, IQ3_XXS_AT = 3840, IQ3_S_AT = 4096, TERNARY_AT = 4608 };

/* llama.cpp's types, all with F16 scales. In the IQ1 types a sign takes a quarter from a value, and does not negate it. */
#define CODEBOOK(X, name, half_groups, max_level, unit, zero, levels, ...) \
    X(name, 4, KIND_CODEBOOK, 1, SCALE_BIT(F16), half_groups, max_level, unit, zero, levels##_LEVELS, { __VA_ARGS__ })
#define EACH_CODEBOOK(X)                                                                 \
    CODEBOOK(X, IQ1_S,   false, 9,  0.25f,  4.5f, IQ1,     48,  1,  3, 11, 8, IQ1_AT)     \
    CODEBOOK(X, IQ1_M,   true,  9,  0.25f,  4.5f, IQ1,     56,  4,  3, 11, 8, IQ1_AT)     \
    CODEBOOK(X, IQ2_XXS, false, 86, 0.125f, 43,   IQ2,     64,  28, 4, 8,  8, IQ2_XXS_AT) \
    CODEBOOK(X, IQ2_XS,  true,  86, 0.125f, 43,   IQ2,     72,  28, 4, 9,  8, IQ2_XS_AT)  \
    CODEBOOK(X, IQ2_S,   true,  86, 0.125f, 43,   IQ2,     80,  32, 4, 10, 8, IQ2_S_AT)   \
    CODEBOOK(X, IQ3_XXS, false, 62, 0.5f,   31,   IQ3_XXS, 96,  28, 4, 8,  4, IQ3_XXS_AT) \
    CODEBOOK(X, IQ3_S,   false, 15, 2,      7.5f, IQ3_S,   112, 32, 4, 9,  4, IQ3_S_AT)   \
    CODEBOOK(X, TQ1_0,   false, 2,  1,      1,    TQ1,     52,  0,  0, 13, 8, TERNARY_AT) \
    CODEBOOK(X, Q1_0,    false, 1,  2,      0.5f, Q1,      32,  32, 0, 0,  8)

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
    X(UINT8,  8, KIND_UINT,        1, SCALE_BIT(F16) | SCALE_BIT(BF16),  false, 255, 1)                              \
    EACH_CODEBOOK(X)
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

/* These compare positions in the enum, which is quicker than reading the table. */
static inline bool element_is_float(enum element element)
{
    return element <= ELEMENT_BF16;
}

static inline bool element_is_code(enum element element)
{
    return element > ELEMENT_E8M0 && element < ELEMENT_INT8;
}

static inline bool element_has_codebook(enum element element)
{
    return element > ELEMENT_UINT8 && element < ELEMENT_INT8;
}

static inline int element_bits(enum element element)
{
    static const uint8_t bits[] = { EACH_ELEMENT(ROW_BITS) }; /* a dense copy, which is quicker to index */
    return bits[element];
}

/* Bytes that `count` take, one after another. */
static inline size_t element_bytes(enum element element, size_t count)
{
    if (element_has_codebook(element))
        return ((count + 31) / 32 * ELEMENT_TRAITS[element].codebook.step_bits + 7) / 8;
    return (count * element_bits(element) + 7) / 8;
}

/* values[index], for elements that are not codes. They need not be aligned. */
float element_value(enum element element, const void *values, size_t index);
void element_widen(enum element element, const void *values, size_t count, float *out);

float f16_to_float(uint16_t bits);

/* To the nearest, with ties to even. What is too large for F16 becomes the largest finite value. */
uint16_t f16_from_float(float value);
uint16_t bf16_from_float(float value);
