/* sample.cuh: ranks, and how a section is read. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/cuda/sample/sample.h"

#include <float.h>
#include <math.h>

static constexpr uint32_t LAST_TOKEN = (1 << TOKEN_BITS) - 1, SIGN = 0x80000000;
static constexpr uint64_t NOT_FINITE = UINT64_MAX; /* the best rank of a section that holds NaN or infinity */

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
