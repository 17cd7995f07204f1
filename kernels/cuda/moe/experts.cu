#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/moe/combine.cuh"

static constexpr int GROUP_THREADS = 512, COMBINE_THREADS = 128;

/* One warp cuts the tiles, 32 experts at a time, and replaces each expert's count with the index of its first pick. */
DEVICE void cut_tiles(const group_arguments &p, int *counts)
{
    int picks = 0, tiles = 0;
    for (int expert = threadIdx.x; expert < roundup(p.experts, WARP); expert += WARP) {
        int count = expert < p.experts ? counts[expert] : 0;
        int own = count && p.table[expert] ? howmany(count, p.tile_tokens) : 0;
        int first = picks + warp_prefix_sum(count) - count, first_tile = tiles + warp_prefix_sum(own) - own;
        for (int i = 0; i < own; i++)
            p.tiles[first_tile + i] = { expert, first + i * p.tile_tokens,
                                        min(p.tile_tokens, count - i * p.tile_tokens) };
        if (expert < p.experts)
            counts[expert] = first;
        picks = __shfl_sync(ALL_LANES, first + count, WARP - 1);
        tiles = __shfl_sync(ALL_LANES, first_tile + own, WARP - 1);
    }
    for (int i = tiles + (int)threadIdx.x; i < p.tile_count; i += WARP)
        p.tiles[i] = {};
}

/* An expert's picks end up in any order, which changes no token's result. */
static __global__ void __launch_bounds__(GROUP_THREADS) group(const __grid_constant__ group_arguments p)
{
    begin_kernel();
    int *counts = reinterpret_cast<int *>(shared_memory());
    for (int i = threadIdx.x; i < p.experts; i += GROUP_THREADS)
        counts[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < p.choice_count; i += GROUP_THREADS)
        atomicAdd(&counts[p.choices[i].expert], 1);
    __syncthreads();
    if (threadIdx.x < WARP)
        cut_tiles(p, counts);
    __syncthreads();
    for (int i = threadIdx.x; i < p.choice_count; i += GROUP_THREADS)
        p.picks[atomicAdd(&counts[p.choices[i].expert], 1)] = i;
}

static __global__ void __launch_bounds__(COMBINE_THREADS) combine(const __grid_constant__ combine_arguments p)
{
    begin_kernel();
    combine_column(p, blockIdx.y, blockIdx.x * COMBINE_THREADS + threadIdx.x);
}

const struct kernel group_kernel = { "group", KERNEL_ENTRY(group), GROUP_THREADS };
const struct kernel combine_kernel = { "combine", KERNEL_ENTRY(combine), COMBINE_THREADS };
