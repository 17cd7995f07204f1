/* arithmetic.h: what the PTX wrappers compute, as pure functions of the host. A real card is compared with these.
 *
 * They are static, or the linker might give the card a copy from a file that was not optimised. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

namespace host_ptx
{

constexpr int LANES = 32;
constexpr uint32_t NOT_A_NUMBER = 0x7fff; /* the NaN that a GPU produces, in both 16-bit formats */

template <typename To, typename From> static inline To bits_as(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

static inline float widen_bf16(uint16_t bits)
{
    return bits_as<float>(uint32_t{ bits } << 16);
}

/* With no branch, so that loops of it become vector code. */
static inline float widen_f16(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7fffU;
    uint32_t tiny = -uint32_t{ magnitude < 0x400 }, special = -uint32_t{ magnitude >= 0x7c00 };
    uint32_t subnormal = bits_as<uint32_t>((float)(int)magnitude * 0x1p-24F);
    uint32_t normal = ((magnitude << 13) + (112U << 23)) | (special & 0x7f800000U);
    return bits_as<float>((bits & 0x8000U) << 16 | (subnormal & tiny) | (normal & ~tiny));
}

static inline uint32_t round_bf16(float value)
{
    uint32_t bits = bits_as<uint32_t>(value);
    return __builtin_isnan(value) ? NOT_A_NUMBER : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline uint32_t round_f16(float value)
{
    uint32_t bits = bits_as<uint32_t>(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (__builtin_isnan(value))
        return NOT_A_NUMBER;
    if (fabsf(value) >= 65520)
        return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14F) /* the last place of a half is 2^-24, as is that of a subnormal F16 */
        return sign | (bits_as<uint32_t>(fabsf(value) + 0.5F) - bits_as<uint32_t>(0.5F));
    return sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

static inline uint32_t pack_bf16(float low, float high)
{
    return round_bf16(low) | round_bf16(high) << 16;
}

static inline uint32_t pack_f16(float low, float high)
{
    return round_f16(low) | round_f16(high) << 16;
}

/* Rounding to a float first matters only if it lands on a tie. Then its error, by Knuth's two-sum, breaks the tie. */
__attribute__((noinline)) static inline uint32_t settle_tie(double product, double addend, float tie)
{
    double sum = product + addend, part = sum - product;
    double dropped = (sum - tie) + ((product - (sum - part)) + (addend - part));
    return round_bf16(dropped == 0 ? tie : nextafterf(tie, dropped > 0 ? INFINITY : -INFINITY));
}

static inline uint32_t fma_one_bf16(uint16_t a, uint16_t b, uint16_t c)
{
    float x = widen_bf16(a), y = widen_bf16(b), z = widen_bf16(c), sum = fmaf(x, y, z);
    return (bits_as<uint32_t>(sum) & 0xffff) == 0x8000 ? settle_tie((double)x * y, z, sum) : round_bf16(sum);
}

static inline uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c)
{
    return fma_one_bf16(a, b, c) | fma_one_bf16(a >> 16, b >> 16, c >> 16) << 16;
}

/* The registers of a whole warp in one mma.m16n8k16. */
struct Fragments {
    uint32_t a[LANES][4], b[LANES][2];
    float c[LANES][4];
};

/* Lane 4 g + t holds, in half h of register r:
 *   of a,  row g + 8 (r % 2),   column 2t + h + 8 (r / 2)
 *   of b,  row 2t + h + 8 r,    column g
 * and in c[2 r + h], row g + 8 r, column 2t + h. Sums are rounded at each term, where a card cuts them short. */
template <float WIDEN(uint16_t)> static inline void mma(Fragments &warp)
{
    typedef float Row __attribute__((vector_size(8 * sizeof(float))));
    float a[LANES * 4][2];
    uint16_t halves[LANES * 8];
    memcpy(halves, warp.a, sizeof halves);
    for (int i = 0; i < LANES * 8; i++)
        a[i / 2][i % 2] = WIDEN(halves[i]);

    Row sums[16] = {};
    for (int pair = 0; pair < 8; pair++) {
        int t = pair % 4, r = pair / 4;
        Row even, odd;
        for (int g = 0; g < 8; g++) {
            even[g] = WIDEN(warp.b[4 * g + t][r]);
            odd[g] = WIDEN(warp.b[4 * g + t][r] >> 16);
        }
        for (int row = 0; row < 16; row++) {
            const float *two = a[(4 * (row % 8) + t) * 4 + 2 * r + row / 8];
            sums[row] = sums[row] + two[0] * even + two[1] * odd;
        }
    }
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++)
            warp.c[lane][i] += sums[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
}

/* ldmatrix.x4, where rows[8 m + r] is row r of matrix m. */
static inline void load_matrices(uint32_t (&out)[LANES][4], const uint16_t *const (&rows)[LANES], bool transposed)
{
    for (int lane = 0; lane < LANES; lane++) {
        int g = lane / 4, t = lane % 4;
        for (int m = 0; m < 4; m++) {
            const uint16_t *const *matrix = &rows[8 * m];
            out[lane][m] = transposed ? matrix[2 * t][g] | uint32_t{ matrix[2 * t + 1][g] } << 16
                                      : matrix[g][2 * t] | uint32_t{ matrix[g][2 * t + 1] } << 16;
        }
    }
}

} // namespace host_ptx
