/* The dot product of each row of one array with the same row of another. */
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/warp.cuh"

static constexpr int THREADS = 256;

static __global__ void __launch_bounds__(THREADS) dot(const __grid_constant__ dot_arguments p)
{
    begin_kernel();
    size_t first = (size_t)blockIdx.x * p.width;
    float sum = 0;
#pragma unroll 4
    for (int col = threadIdx.x; col < p.width; col += THREADS)
        sum += p.x[first + col] * p.y[first + col];
    sum = block_sum<THREADS>(sum, (float *)shared_memory());
    if (threadIdx.x == 0)
        p.out[blockIdx.x] = p.scale * sum;
}

const struct kernel dot_kernel = { "dot", KERNEL_ENTRY(dot), THREADS };
