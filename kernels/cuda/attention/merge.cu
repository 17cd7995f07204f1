/* Attention's last phase: merges the parts of queries whose pages were split among blocks. */
#include "kernels/cuda/attention/attention.cuh"

static constexpr int THREADS = 128;
static constexpr int AT_ONCE = 16; /* parts whose loads are in flight together */

static __global__ void __launch_bounds__(THREADS) merge(attend_arguments a)
{
    allow_next_launch();
    attend_span span = a.spans[blockIdx.z];
    int size = a.heads.v_head_dim, kv_head = blockIdx.y, number = blockIdx.x * THREADS + threadIdx.x;
    int query = number / size, at = number % size;
    int splits = query < span.queries ? visible_keys(a, span, query - query % a.tile_queries).splits : 1;
    float sink = sink_of(a, kv_head, query);
    await_earlier_launches();
    if (splits == 1)
        return;

    const part none = { NO_PEAK, 0, 0 };
    part whole = none;
    for (int first = 0; first < splits; first += AT_ONCE) {
        part parts[AT_ONCE + 1];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const float *from = part_at(a, span, kv_head, query, MIN(first + i, splits - 1));
            part found = { from[0], from[1], from[PART_HEAD + at] };
            parts[i] = first + i < splits ? found : none;
        }
        parts[AT_ONCE] = whole;
        whole = join(parts);
    }
    a.out[head_index(a, span, kv_head, query) * size + at] = whole.sum * normalizer_of(whole, sink);
}

const struct kernel attend_merge = { "attend_merge", KERNEL_ENTRY(merge), THREADS };
