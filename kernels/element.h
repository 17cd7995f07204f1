/* element.h: the kinds of number that weights and their scales are stored as. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum element {
    ELEMENT_F32,
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_E4M3, /* FP8 with no infinity */
    ELEMENT_E8M0, /* a power of two; for scales only */
    /* These are codes, which the tuned kernels multiply as integers. */
    ELEMENT_E2M1,   /* FP4 */
    ELEMENT_IQ4_NL, /* an index into IQ4_NL_VALUES */
    ELEMENT_TABLE4, /* an index into 16 values from -1 to 1 */
    ELEMENT_UINT2,
    ELEMENT_UINT3,
    ELEMENT_UINT4,
    ELEMENT_UINT5,
    ELEMENT_UINT6,
    ELEMENT_UINT8,
    /* These are for scales only: whole multiples of a block's. */
    ELEMENT_INT8,
    ELEMENT_NIBBLES, /* a scale in the low half of a byte, and its offset in the high half */
    ELEMENT_COUNT,
};

#define IQ4_NL_VALUES(X)                                                                                              \
    X(-127), X(-104), X(-83), X(-65), X(-49), X(-35), X(-22), X(-10), X(1), X(13), X(25), X(38), X(53), X(69), X(89), \
        X(113)

static inline bool element_is_float(enum element element)
{
    return element <= ELEMENT_BF16;
}

static inline bool element_is_code(enum element element)
{
    return element >= ELEMENT_E2M1 && element <= ELEMENT_UINT8;
}

static inline int element_bits(enum element element)
{
    static const uint8_t bits[ELEMENT_COUNT] = { 32, 16, 16, 8, 8, 4, 4, 4, 2, 3, 4, 5, 6, 8, 8, 8 };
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
