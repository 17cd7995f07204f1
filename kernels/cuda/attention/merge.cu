/* Attention's last phase: merges the parts of queries whose pages were split among blocks. */
#include "kernels/cuda/attention/attention.cuh"

static constexpr int THREADS = 128;

static __global__ void __launch_bounds__(THREADS) merge(attend_arguments a)
{
    allow_next_launch();
    attend_span span = a.spans[blockIdx.z];
    int size = a.heads.v_head_dim, kv_head = blockIdx.y, number = blockIdx.x * THREADS + threadIdx.x;
    int query = number / size, at = number % size;
    int splits = query < span.queries ? visible_keys(a, span, query - query % a.tile_queries).splits : 1;
    float sink = sink_of(a, kv_head, query);
    await_earlier_launches();
    if (splits > 1)
        merge_parts<1>(a, span, kv_head, query, at, splits, sink);
}

const struct kernel attend_merge = { "attend_merge", KERNEL_ENTRY(merge), THREADS };
