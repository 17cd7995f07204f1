/* vector.h: the vector operations in which the tuned kernels are written, with one body for each tier.
 * Arithmetic, comparisons and shifts are the compiler's own operators; here is only what it has none for.
 *
 * LANES is the width. TILE_TOKENS is how many tokens' sums fit in registers beside two vectors of weights, and
 * THIN_TOKENS beside four. */
#pragma once

#include "kernels/matrix.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 16")

#ifdef VECTOR_AVX2
enum { LANES = 8, TILE_TOKENS = 6, THIN_TOKENS = 2 };
#else
enum { LANES = 16, TILE_TOKENS = 12, THIN_TOKENS = 5 };
#endif

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef float unaligned_floats __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

INLINE floats splat(float value)
{
    return value - (floats){ 0 };
}

INLINE floats load(const void *from)
{
    return *(const unaligned_floats *)from;
}

INLINE void store(float *to, floats value)
{
    *(unaligned_floats *)to = value;
}

/* `yes` in the lanes where the comparison that made the mask held. */
INLINE floats select_lanes(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

/* fused(a, b, c) is a * b + c. larger() and smaller() give their second argument if either is NaN. */
#if defined VECTOR_AVX512
#include <immintrin.h>

#define fused _mm512_fmadd_ps
#define larger _mm512_max_ps
#define smaller _mm512_min_ps
#define load_f16(from) (floats) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from)))
#define store_f16(to, value) _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))

#elif defined VECTOR_AVX2
#include <immintrin.h>

#define fused _mm256_fmadd_ps
#define larger _mm256_max_ps
#define smaller _mm256_min_ps
#define load_f16(from) (floats) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from)))
#define store_f16(to, value) _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))

#else
typedef uint16_t unaligned_halves __attribute__((vector_size(LANES * 2), aligned(2), may_alias));

INLINE floats fused(floats a, floats b, floats c)
{
    return a * b + c;
}

INLINE floats larger(floats a, floats b)
{
    return select_lanes(a > b, a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return select_lanes(a < b, a, b);
}

INLINE floats load_f16(const void *from)
{
    words bits = __builtin_convertvector(*(const unaligned_halves *)from, words), exponent = bits & 0x7c00;
    words normal = ((bits & 0x7fff) << 13) + ((127 - 15) << 23);
    /* The masks come from a borrow or a carry, since compilers take wide comparisons a lane at a time. */
    ints tiny = (ints)(exponent - 1) >> 31, special = (ints)((exponent + 0x400) << 16) >> 31;
    floats value = select_lanes(tiny, (floats)(normal + (1 << 23)) - 0x1p-14f, (floats)normal);
    return (floats)((words)value | ((words)special & 0x7f800000) | (bits & 0x8000) << 16);
}

INLINE void store_f16(uint16_t *to, floats value)
{
    for (int i = 0; i < LANES; i++)
        to[i] = f16_from_float(value[i]);
}
#endif

/* The end of an array: `count` values, or a whole vector if there are that many. Other lanes are zero. */
INLINE floats load_some(const float *from, int count)
{
    if (count >= LANES)
        return load(from);
    float some[LANES] = { 0 };
    memcpy(some, from, count * sizeof *from);
    return load(some);
}

INLINE void store_some(float *to, floats value, int count)
{
    if (count >= LANES) {
        store(to, value);
        return;
    }
    float some[LANES];
    store(some, value);
    memcpy(to, some, count * sizeof *to);
}

INLINE float sum_of_lanes(floats value)
{
    float sum = 0;
    UNROLLED
    for (int i = 0; i < LANES / 2; i++)
        sum += value[i] + value[i + LANES / 2];
    return sum;
}

INLINE float largest_lane(floats value)
{
    float largest = value[0];
    UNROLLED
    for (int i = 1; i < LANES; i++)
        largest = value[i] > largest ? value[i] : largest;
    return largest;
}

/* e^x to a few units in the last place. Zero below -60, which keeps slow subnormals out of later products. */
INLINE floats exponential(floats x)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    floats bounded = smaller(splat(88), larger(splat(-61), x));
    floats shifted = fused(bounded, splat(1.44269504f), splat(rounder)), n = shifted - rounder;
    floats r = fused(n, splat(2.12194440e-4f), fused(n, splat(-0.693359375f), bounded)); /* x - n ln 2, in two parts */
    floats series = splat(1.0f / 720);
    series = fused(series, r, splat(1.0f / 120));
    series = fused(series, r, splat(1.0f / 24));
    series = fused(series, r, splat(1.0f / 6));
    series = fused(series, r, splat(0.5f));
    series = fused(series, r, splat(1));
    series = fused(series, r, splat(1));
    return select_lanes(x < -60, splat(0), series * (floats)(((words)shifted + 127) << 23));
}
