/* The indexer's last phase: lists a row's best blocks in order, by a radix selection of the lowest score to be listed.
 * Scores are never negative or NaN, so their bits sort as they do. */
#include "kernels/cuda/attention/select.h"
#include "kernels/cuda/runtime/warp.cuh"

static constexpr int WARPS = 16, THREADS = WARPS * WARP;
static constexpr int DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS, OWN_BINS = BINS / THREADS;

/* All scores above `lowest` are listed, and the first `ties` that equal it. Only its `known` bits count. */
struct threshold {
    uint32_t lowest, known;
    int ties;
};

struct shared_top_k {
    int histogram[BINS], warp_sums[2][WARPS];
    threshold found;
};

/* The sum over the threads before this one. `warp_sums` must not be written again before another barrier. */
DEVICE int sum_before(int value, int *warp_sums)
{
    int sum = warp_prefix_sum(value);
    if (threadIdx.x % WARP == WARP - 1)
        warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (int warp = 0; warp < (int)threadIdx.x / WARP; warp++)
        sum += warp_sums[warp];
    return sum - value;
}

/* Calls take(block, bits) for the scores before `end`, in runs of four that start `stride` apart. */
template <class Take> DEVICE void for_scores(const float *scores, int first, int stride, int end, Take take)
{
#pragma unroll 4
    for (int at = first; at < end; at += stride) {
        uint4 four = __ldcg((const uint4 *)(scores + at));
        const uint32_t bits[4] = { four.x, four.y, four.z, four.w };
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (at + i < end)
                take(at + i, bits[i]);
    }
}

/* Finds the threshold's digit at `shift`. The histogram has the highest digit first. */
DEVICE threshold refine(shared_top_k &shared, const float *scores, int count, threshold so_far, int shift)
{
    int *own = shared.histogram + threadIdx.x * OWN_BINS, sum = 0;
    for (int i = 0; i < OWN_BINS; i++)
        own[i] = 0;
    __syncthreads();
    for_scores(scores, 4 * threadIdx.x, 4 * THREADS, count, [&](int, uint32_t bits) {
        if ((bits & so_far.known) == so_far.lowest)
            atomicAdd(&shared.histogram[~bits >> shift & (BINS - 1)], 1);
    });
    __syncthreads();
    for (int i = 0; i < OWN_BINS; i++)
        sum += own[i];
    int ties = so_far.ties - sum_before(sum, shared.warp_sums[0]);
    for (int i = 0; i < OWN_BINS; ties -= own[i++]) {
        uint32_t digit = BINS - 1 - (threadIdx.x * OWN_BINS + i);
        if (ties > 0 && ties <= own[i])
            shared.found = { so_far.lowest | digit << shift, ~0u << shift, ties };
    }
    __syncthreads();
    return shared.found;
}

static __global__ void __launch_bounds__(THREADS, 2) index_top_k(select_arguments a)
{
    begin_kernel();
    shared_top_k &shared = *(shared_top_k *)shared_memory();
    index_tile tile = a.tiles[blockIdx.y];
    int row = blockIdx.x, count = (tile.position + row + 1) / a.layout.block;
    if (row >= tile.rows)
        return;
    const float *scores = tile.scores + (size_t)row * tile.pitch;
    threshold limit = { 0, 0, a.top_k };
#pragma unroll 1
    for (int shift = 31 - DIGIT_BITS; shift > -DIGIT_BITS; shift -= DIGIT_BITS)
        limit = refine(shared, scores, count, limit, MAX(shift, 0));

    /* Each thread lists a run of consecutive blocks, once it knows how many the threads before it will list. */
    int each = 4 * howmany(count, 4 * THREADS), first = threadIdx.x * each, end = MIN(first + each, count);
    int above = 0, equal = 0;
    for_scores(scores, first, 4, end, [&](int, uint32_t bits) {
        above += bits > limit.lowest;
        equal += bits == limit.lowest;
    });
    above = sum_before(above, shared.warp_sums[0]);
    equal = sum_before(equal, shared.warp_sums[1]);
    int32_t *to = a.selected + (size_t)(tile.first_row + row) * a.top_k + above + MIN(equal, limit.ties);
    for_scores(scores, first, 4, end, [&](int block, uint32_t bits) {
        if (bits > limit.lowest || (bits == limit.lowest && equal++ < limit.ties))
            *to++ = block;
    });
}

const struct kernel index_top_k_kernel = { "index_top_k", KERNEL_ENTRY(index_top_k), THREADS };
const unsigned index_top_k_shared = sizeof(shared_top_k);
