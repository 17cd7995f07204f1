/* sample.cuh: ranks, and how a section is read. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/cuda/sample/sample.h"

#include <float.h>
#include <math.h>

static constexpr uint32_t LAST_TOKEN = (1 << TOKEN_BITS) - 1, SIGN = 0x80000000;
static constexpr uint64_t NOT_FINITE = UINT64_MAX; /* the best rank of a section that holds NaN or infinity */
static constexpr int MASS_BITS = 63 - TOKEN_BITS;  /* a weight of 1 is a mass of 2^MASS_BITS */

DEVICE uint64_t rank_of(float logit, uint32_t token)
{
    uint32_t bits = __float_as_uint(logit); /* -0 and 0 get the same rank */
    return (uint64_t)(bits & SIGN ? -bits : bits | SIGN) << TOKEN_BITS | (LAST_TOKEN - token);
}

DEVICE float logit_of(uint64_t rank)
{
    uint32_t bits = (uint32_t)(rank >> TOKEN_BITS);
    return __uint_as_float(bits & SIGN ? bits ^ SIGN : -bits);
}

DEVICE int32_t token_of(uint64_t rank)
{
    return (int32_t)(~rank & LAST_TOKEN);
}

/* The logits are halved so that their difference cannot overflow. */
DEVICE float weight_of(float logit, float peak, float inverse_temperature)
{
    return expf((0.5f * logit - 0.5f * peak) * inverse_temperature);
}

/* The shifts replace a conversion to 64 bits, which is slow on most GPUs. */
DEVICE uint64_t mass_of(float weight)
{
    uint32_t bits = __float_as_uint(weight), mantissa = (bits & 0x7fffff) | 0x800000, down = 127 - (bits >> 23);
    return (uint64_t)mantissa << (MASS_BITS - 23) >> MIN(down, (uint32_t)MASS_BITS);
}

/* Whether top_p is a share of the whole vocabulary's mass, which one block would be slow to add up. */
DEVICE bool needs_whole_mass(const sample_row &params)
{
    return !params.greedy && params.top_p < 1 && !params.top_k;
}

DEVICE uint64_t warp_best(uint64_t rank)
{
    uint32_t high = __reduce_max_sync(ALL_LANES, (uint32_t)(rank >> 32));
    return (uint64_t)high << 32 | __reduce_max_sync(ALL_LANES, rank >> 32 == high ? (uint32_t)rank : 0u);
}

/* Calls `visit` with a lane's share of the logits and tokens from `first` up to `end`. */
template <class Visit> DEVICE void for_each_logit(const float *logits, int first, int end, Visit visit)
{
    for (first += threadIdx.x % WARP; first < end; first += WARP_TOKENS) {
        float read[WARP_TOKENS / WARP];
#pragma unroll
        for (int i = 0; i < WARP_TOKENS / WARP; i++)
            read[i] = first + i * WARP < end ? logits[first + i * WARP] : 0;
#pragma unroll
        for (int i = 0; i < WARP_TOKENS / WARP; i++)
            if (first + i * WARP < end)
                visit(read[i], first + i * WARP);
    }
}
