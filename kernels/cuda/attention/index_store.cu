/* The indexer's first phase: stores a row's key, and pools the keys of the block that the row finishes. */
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/attention/select.h"

static constexpr int THREADS = 128;

struct shared_index_key {
    float2 rotations[MAX_HEAD_DIM / 2];
    float mean[MAX_HEAD_DIM], normed[MAX_HEAD_DIM];
};
static_assert(sizeof(shared_index_key) == INDEX_STORE_SHARED_BYTES, "the host must agree");

DEVICE uint16_t to_f16(float value)
{
    return (uint16_t)pack_f16(saturate(value), 0);
}

/* Other blocks are still storing this batch's keys, so those are read from `k`, and rounded as they will be. */
DEVICE float mean_of_block(const index_store_arguments &a, const index_row &row, const float *k, const uint16_t *stored)
{
    float sum = 0;
#pragma unroll 4
    for (int back = a.layout.block - 1; back >= 0; back--)
        sum += widen_f16(back <= row.earlier ? to_f16(k[-back * a.layout.dim]) : stored[-back * a.layout.pitch]);
    return __fdividef(sum, (float)a.layout.block);
}

static __global__ void __launch_bounds__(THREADS) index_store(index_store_arguments a)
{
    begin_kernel();
    shared_index_key &shared = *(shared_index_key *)shared_memory();
    const index_layout &layout = a.layout;
    index_row row = a.rows[blockIdx.x];
    int slot = row.position % PAGE_POSITIONS;
    const float *k = a.k + (size_t)blockIdx.x * layout.dim;
    uint16_t *stored = row.page + layout.positions_at + slot * layout.pitch;
    for (int at = threadIdx.x; at < layout.dim; at += THREADS)
        stored[at] = to_f16(k[at]);
    if ((slot + 1) % layout.block)
        return;

    for (int at = threadIdx.x; at < layout.dim; at += THREADS)
        shared.mean[at] = mean_of_block(a, row, k + at, stored + at);
    for (int pair = threadIdx.x; pair < a.pairs; pair += THREADS)
        shared.rotations[pair] =
            rotation_by((float)(row.position + 1 - layout.block) * a.frequencies[pair], a.rotary_gain);
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    load_head(shared.normed, layout.dim, a.gain, a.epsilon, [&](int at) { return shared.mean[at]; });
    __syncwarp();
    uint16_t *to = row.page + layout.blocks_at + slot / layout.block * layout.pitch;
    store_head((uint32_t *)to, layout.pitch / 2, shared.normed, layout.dim, shared.rotations, a.pairs, 1);
}

const struct kernel index_store_kernel = { "index_store", KERNEL_ENTRY(index_store), THREADS };
