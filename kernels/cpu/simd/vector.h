/* vector.h: the vector operations that the SIMD kernels are written in, implemented for each instruction set.
 * Arithmetic, comparisons and shifts use the compiler's own operators.
 *
 * TILE_TOKENS is how many tokens' sums fit in registers beside two vectors of weights, and TALL_TILE_TOKENS beside
 * four. CODE_TOKENS is the same for CODE_PANELS panels of unpacked codes, and STREAM_TOKENS for codes that are
 * multiplied as they are read. */
#pragma once

#include "kernels/matrix.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLLED _Pragma("GCC unroll 16")

#if defined VECTOR_AVX2
enum { LANES = 8, TILE_TOKENS = 6, TALL_TILE_TOKENS = 2, CODE_TOKENS = 3, CODE_PANELS = 1, STREAM_TOKENS = 2 };
#elif defined VECTOR_AVX512
enum { LANES = 16, TILE_TOKENS = 12, TALL_TILE_TOKENS = 5, CODE_TOKENS = 6, CODE_PANELS = 2, STREAM_TOKENS = 2 };
#else
enum { LANES = 16, TILE_TOKENS = 12, TALL_TILE_TOKENS = 5, CODE_TOKENS = 1, CODE_PANELS = 1, STREAM_TOKENS = 1 };
#endif

/* Left alone, a compiler does all of a tile's loads and products first, and runs out of registers. KEEP_IN_REGISTER
 * makes it compute a vector at that point, and COMPILER_BARRIER makes it load values again rather than hold them. */
#if defined VECTOR_AVX2 || defined VECTOR_AVX512
#define KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)0
#endif
#define COMPILER_BARRIER() __asm__ volatile("" ::: "memory")

enum { STRIPS = PANEL / LANES }; /* a strip is LANES rows of a panel */

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef int16_t shorts __attribute__((vector_size(LANES * 4)));
typedef int16_t column __attribute__((vector_size(PANEL * 2))); /* 16 bits for each row of a panel */
typedef float unaligned_floats __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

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

/* Takes `yes` in the lanes where the mask, the result of a comparison, is true. */
INLINE floats select_lanes(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

/* fused(a, b, c)           a * b + c
 * larger(), smaller()      give their second argument if either is NaN
 * widen_f16(halves, out)   each strip of a column
 * load_u8(), load_i8(), load_u16()   one to each lane
 * store_i8()               each lane's low byte
 * look_up(table, codes)    table[code] for each byte; the table has 16
 * multiply_pairs(u, s)     for each two bytes, u[0] * s[0] + u[1] * s[1], unsigned by signed; it must fit
 * add_pairs(x, factor)     for each two shorts, (x[0] + x[1]) * factor
 * add_quads(sum, u, s)     multiply_pairs() for four bytes, added to `sum`, where there is such an instruction */
#if defined VECTOR_AVX512
#include <immintrin.h>

#define fused _mm512_fmadd_ps
#define larger _mm512_max_ps
#define smaller _mm512_min_ps
#define load_f16(from) (floats) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from)))
#define store_f16(to, value) _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
#define widen_f16(halves, strips) (*(strips) = _mm512_cvtph_ps((__m256i)(halves)))
#define load_u8(from) (words) _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(from)))
#define load_i8(from) (ints) _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)(from)))
#define load_u16(from) (words) _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)(from)))
#define store_i8(to, value) _mm_storeu_si128((__m128i *)(to), _mm512_cvtepi32_epi8((__m512i)(value)))
#define look_up(table, codes) \
    (words) _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(table))), (__m512i)(codes))
#define multiply_pairs(u, s) (shorts) _mm512_maddubs_epi16((__m512i)(u), (__m512i)(s))
#define add_pairs(x, factor) (ints) _mm512_madd_epi16((__m512i)(x), _mm512_set1_epi16(factor))
#ifdef VECTOR_VNNI
#define add_quads(sum, u, s) (ints) _mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(u), (__m512i)(s))
#endif

#elif defined VECTOR_AVX2
#include <immintrin.h>

#define fused _mm256_fmadd_ps
#define larger _mm256_max_ps
#define smaller _mm256_min_ps
#define load_f16(from) (floats) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from)))
#define store_f16(to, value) _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
#define load_u8(from) (words) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(from)))
#define load_i8(from) (ints) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(from)))
#define load_u16(from) (words) _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)(from)))
#define look_up(table, codes) \
    (words)                   \
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table))), (__m256i)(codes))
#define multiply_pairs(u, s) (shorts) _mm256_maddubs_epi16((__m256i)(u), (__m256i)(s))
#define add_pairs(x, factor) (ints) _mm256_madd_epi16((__m256i)(x), _mm256_set1_epi16(factor))

/* This goes through memory, because the conversion is faster from there than from half of a register. */
INLINE void widen_f16(column halves, floats *strips)
{
    __asm__("" : "+m"(halves));
    strips[0] = load_f16(&halves);
    strips[1] = load_f16((const int16_t *)&halves + LANES);
}

INLINE void store_i8(int8_t *to, ints value)
{
    __m128i narrow =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value), _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(narrow, narrow));
}

#else
typedef uint16_t unaligned_halves __attribute__((vector_size(LANES * 2), aligned(1), may_alias));
typedef uint8_t unaligned_bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint16_t unsigned_shorts __attribute__((vector_size(LANES * 4)));

#define load_u8(from) __builtin_convertvector(*(const unaligned_bytes *)(from), words)
#define load_i8(from) ((ints)(load_u8(from) << 24) >> 24)
#define load_u16(from) __builtin_convertvector(*(const unaligned_halves *)(from), words)
#define store_i8(to, value) (*(unaligned_bytes *)(to) = __builtin_convertvector(value, unaligned_bytes))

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
    words bits = load_u16(from), exponent = bits & 0x7c00;
    words normal = ((bits & 0x7fff) << 13) + ((127 - 15) << 23);
    /* The masks come from a borrow or a carry, because compilers do wide comparisons one lane at a time. */
    ints tiny = (ints)(exponent - 1) >> 31, special = (ints)((exponent + 0x400) << 16) >> 31;
    floats value = select_lanes(tiny, (floats)(normal + (1 << 23)) - 0x1p-14f, (floats)normal);
    return (floats)((words)value | ((words)special & 0x7f800000) | (bits & 0x8000) << 16);
}

INLINE void store_f16(uint16_t *to, floats value)
{
    for (int i = 0; i < LANES; i++)
        to[i] = f16_from_float(value[i]);
}

INLINE void widen_f16(column halves, floats *strips)
{
    *strips = load_f16(&halves);
}

static __attribute__((unused)) words look_up(const uint8_t *table, words codes)
{
    for (uint8_t *byte = (uint8_t *)&codes; byte < (uint8_t *)(&codes + 1); byte++)
        *byte = table[*byte];
    return codes;
}

INLINE shorts multiply_pairs(words u, words s)
{
    return ((shorts)u & 0xff) * ((shorts)((unsigned_shorts)s << 8) >> 8) +
           (shorts)((unsigned_shorts)u >> 8) * ((shorts)s >> 8);
}

INLINE ints add_pairs(shorts x, int16_t factor)
{
    return (((ints)((words)x << 16) >> 16) + ((ints)x >> 16)) * factor;
}
#endif

/* Loads up to `count` values, for the end of an array. The other lanes are zero. */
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

/* even_lanes(a, b) and odd_lanes(a, b) take every other lane of `a`, and then of `b`. */
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ints){ __VA_ARGS__ })
#endif
#ifdef VECTOR_AVX2
#define even_lanes(a, b) SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14)
#define odd_lanes(a, b) SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15)
#else
#define even_lanes(a, b) SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
#define odd_lanes(a, b) SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
#endif

INLINE float sum_of_lanes(floats value)
{
#ifdef VECTOR_AVX512
    return _mm512_reduce_add_ps(value);
#else
    float sum = 0;
    UNROLLED
    for (int i = 0; i < LANES / 2; i++)
        sum += value[i] + value[i + LANES / 2];
    return sum;
#endif
}

INLINE float largest_lane(floats value)
{
#ifdef VECTOR_AVX512
    return _mm512_reduce_max_ps(value);
#else
    float largest = value[0];
    UNROLLED
    for (int i = 1; i < LANES; i++)
        largest = value[i] > largest ? value[i] : largest;
    return largest;
#endif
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

/* x * sigmoid(slope * x) */
INLINE floats swish(floats x, float slope)
{
    return x / (1 + exponential(x * -slope));
}
