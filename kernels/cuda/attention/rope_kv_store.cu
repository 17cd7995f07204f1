/* Attention's first phase: applies the norms and RoPE to the new rows, and stores them as F16. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/rope.cuh"

static constexpr int THREADS = KV_STORE_WARPS * WARP;
static_assert(THREADS >= MAX_HEAD_DIM / 2, "each rotated pair has a thread");

struct head_job {
    const float *from, *gain;
    float epsilon;
    int size, pairs;
    uint32_t *to;
    int words;
    float scale = 1;
};

/* Returns a job of size 0 past the last head. */
DEVICE head_job job_for(const kv_store_arguments &a, kv_store_row row, int head)
{
    const heads &all = a.heads;
    if (head < all.n_heads) {
        float *q = a.q + ((size_t)blockIdx.y * all.n_heads + head) * all.head_dim;
        return {
            q, a.q_gain, a.q_epsilon, all.head_dim, a.pairs, (uint32_t *)q, howmany(all.head_dim, 2), row.temperature
        };
    }
    head -= all.n_heads;
    if (head >= (a.v ? 2 : 1) * all.n_kv_heads)
        return {};

    bool is_key = head < all.n_kv_heads;
    head -= is_key ? 0 : all.n_kv_heads;
    size_t at = (size_t)blockIdx.y * all.n_kv_heads + head;
    int pitch = is_key ? a.layout.key_pitch : a.layout.value_pitch;
    uint32_t *to = (uint32_t *)(row.page + head * a.layout.head_pitch + row.slot * pitch);
    if (is_key)
        return { a.k + at * all.head_dim, a.k_gain, a.k_epsilon, all.head_dim, a.pairs, to, pitch / 2 };
    return { a.v + at * all.v_head_dim, nullptr, 0, all.v_head_dim, 0, to + a.layout.values_at / 2, pitch / 2 };
}

static __global__ void __launch_bounds__(THREADS) rope_kv_store(kv_store_arguments a)
{
    allow_next_launch();
    int thread = threadIdx.x, warp = thread / WARP;
    float2 *rotations = (float2 *)shared_memory();
    float *head = (float *)shared_memory() + (1 + warp) * MAX_LATENT_HEAD_DIM;

    kv_store_row row = a.rows[blockIdx.y];
    float frequency = thread < a.pairs ? a.frequencies[thread] : 0;
    head_job job = job_for(a, row, blockIdx.x * KV_STORE_WARPS + warp);
    prefetch_floats(a.q_gain, a.heads.head_dim);
    prefetch_floats(a.k_gain, a.heads.head_dim);
    int place = thread < a.pairs / 2 ? row.pos2d.row : row.pos2d.column;
    if (thread < a.pairs) /* the angle is rounded to F32, as it was in training */
        rotations[thread] = rotation_by((float)place * frequency, a.rotary_gain);
    __syncthreads();

    await_earlier_launches();
    if (job.size)
        load_head(head, job.size, job.gain, job.epsilon, [&](int at) { return job.from[at]; });
    __syncwarp();
    store_head(job.to, job.words, head, job.size, rotations, job.pairs, job.scale);
}

const struct kernel rope_kv_store_kernel = { "rope_kv_store", KERNEL_ENTRY(rope_kv_store), THREADS };
