/* warp.cuh: what all threads of a warp or a block do together: beginning a kernel, sums, maxima and counting. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"
#include "kernels/cuda/runtime/ptx.cuh"

static constexpr unsigned ALL_LANES = 0xffffffff;

/* The first call of any kernel that has nothing to do while the earlier launches run. */
DEVICE void begin_kernel()
{
    allow_next_launch();
    await_earlier_launches();
}

/* A block starts to read floats into L2, unless they are NULL. Even small weights have left it since the last token. */
DEVICE void prefetch_floats(const float *values, int count)
{
    constexpr int LINE_FLOATS = 32;
#pragma unroll 1
    for (int at = threadIdx.x * LINE_FLOATS; values && at < count; at += blockDim.x * LINE_FLOATS)
        prefetch_line(values + at);
}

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

/* Each of `total` blocks calls this once, with all its threads, after awaiting the earlier launches. Returns how many
 * came before it. The last sees all that the others wrote before their calls, and resets the counter. The barriers and
 * fences are those of a grid's sync() in cooperative groups, but no block waits for another. It overwrites the start of
 * shared memory, all of which is free afterwards. */
DEVICE int count_arrival(int *counter, int total)
{
    int *shared = reinterpret_cast<int *>(shared_memory());
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        *shared = atomicAdd(counter, 1);
        __threadfence();
        if (*shared == total - 1)
            *counter = 0;
    }
    __syncthreads();
    int earlier = *shared;
    __syncthreads();
    return earlier;
}

/* Calls use(i, load(i)) for every STRIDE-th i from `first` up to `end`. Many loads are in flight at once, even if use()
 * writes to memory. */
template <int STRIDE, class Load, class Use> DEVICE void for_each_loaded(int first, int end, Load load, Use use)
{
    constexpr int AT_ONCE = 8;
#pragma unroll 1
    for (; first < end; first += AT_ONCE * STRIDE) {
        decltype(load(0)) loaded[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * STRIDE < end)
                loaded[i] = load(first + i * STRIDE);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * STRIDE < end)
                use(first + i * STRIDE, loaded[i]);
    }
}
