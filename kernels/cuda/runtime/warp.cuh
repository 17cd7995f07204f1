/* warp.cuh: sums and maxima across a warp or a block. Every thread must take part. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/ptx.cuh"

static constexpr unsigned ALL_LANES = 0xffffffff;

/* Each run of LANES lanes is reduced separately, and all its lanes get the result. */
template <int LANES = WARP> DEVICE float warp_sum(float value)
{
#pragma unroll
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}

template <int LANES = WARP> DEVICE float warp_max(float value)
{
#pragma unroll
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, apart));
    return value;
}

/* The sum over this lane and those before it. */
template <typename T> DEVICE T warp_prefix_sum(T value)
{
#pragma unroll
    for (int apart = 1; apart < WARP; apart *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, value, apart);
        value += (int)threadIdx.x % WARP >= apart ? earlier : 0;
    }
    return value;
}

/* `partials` is shared memory, a float for each warp, that is not written again before another barrier. */
template <int THREADS> DEVICE float block_sum(float value, float *partials)
{
    value = warp_sum(value);
    if (threadIdx.x % WARP == 0)
        partials[threadIdx.x / WARP] = value;
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < THREADS / WARP; warp++)
        sum += partials[warp];
    return sum;
}
