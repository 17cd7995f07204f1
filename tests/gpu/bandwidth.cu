#include "tests/gpu/bandwidth.h"

#include "kernels/cuda/runtime/warp.cuh"

static constexpr int THREADS = 256, LOADS = READ_BLOCK_BYTES / (THREADS * sizeof(uint4));

static __global__ void __launch_bounds__(THREADS) read_all(const __grid_constant__ read_arguments p)
{
    begin_kernel();
    const uint4 *first = static_cast<const uint4 *>(p.bytes) + (size_t)blockIdx.x * THREADS * LOADS + threadIdx.x;
    unsigned sum = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        uint4 words = first[i * THREADS];
        sum += words.x + words.y + words.z + words.w;
    }
    if (sum == 0x5eed5eed)
        *p.witness = sum;
}

const struct kernel read_kernel = { "read", KERNEL_ENTRY(read_all), THREADS };
