/* fp8.h: two ways to convert a column of FP8 values to floats. */
#pragma once

#include "kernels/cpu/simd/vector.h"

typedef uint16_t unsigned_column __attribute__((vector_size(sizeof(column)), aligned(1), may_alias));

/* E4M3 with a zero bit put before its exponent is an F16, subnormals included, that is smaller by this factor. */
enum { E4M3_FACTOR = 256 };

/* Converts the high or the low bytes of a column. The results are too small by E4M3_FACTOR. */
INLINE void widen_e4m3(const char *at, bool high, floats *strips)
{
    unsigned_column pairs = *(const unsigned_column *)at;
    widen_f16((column)(high ? pairs : pairs << 8) >> 1 & (int16_t)0xbf80, strips);
}

/* E4M3 with four zero bits before its exponent is an F32, which avoids the conversion that limits GEMV on AVX2. That
 * F32 is another 2^112 times too small. The input and the sum are each scaled by half of that, exactly, so that neither
 * overflows. Subnormals stay subnormal, and only AMD's processors multiply those at full speed. */
#define SHIFTED_INPUT_FACTOR 0x1p56f
#define SHIFTED_SUM_FACTOR 0x1p56f

#ifdef VECTOR_AVX2
#define shifting_pays() __builtin_cpu_is("amd")

/* As widen_e4m3(), but the first strip has the even rows and the second the odd ones. */
INLINE void shift_e4m3(const char *at, bool high, floats *strips)
{
    shorts pairs = (shorts)load(at);
    words both = (words)(high ? pairs >> 4 : multiply_pairs((shorts){ 0 } + 16, pairs));
    strips[0] = (floats)(both << 16 & 0x87f00000);
    strips[1] = (floats)(both & 0x87f00000);
}

INLINE void interleave_rows(floats *even, floats *odd)
{
    floats low = _mm256_unpacklo_ps(*even, *odd), high = _mm256_unpackhi_ps(*even, *odd);
    *even = _mm256_permute2f128_ps(low, high, 0x20);
    *odd = _mm256_permute2f128_ps(low, high, 0x31);
}
#else
#define shifting_pays() false
#define shift_e4m3(at, high, strips) __builtin_unreachable()
#define interleave_rows(even, odd) __builtin_unreachable()
#endif
