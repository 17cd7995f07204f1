/* Attention's first phase: applies the norms and RoPE to the new rows, and stores them as F16. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

static constexpr int THREADS = KV_STORE_WARPS * WARP;
static_assert(THREADS >= MAX_HEAD_DIM / 2, "each rotated pair has a thread");

/* Subtracts multiples of 2 pi. The first product is exact inside the fma, and REST is F32's rounding error of 2 pi. */
DEVICE float reduce_angle(float angle)
{
    constexpr float TURN = (float)(2 * M_PI), REST = (float)(2 * M_PI - TURN);
    float turns = rintf(angle * (1 / TURN));
    return fmaf(turns, -REST, fmaf(turns, -TURN, angle));
}

/* The cosine and sine times a gain, by Taylor series, because CUDA's own functions need a stack for large angles. */
DEVICE float2 rotation_by(float angle, float gain)
{
    float x = reduce_angle(reduce_angle(angle)); /* millions of turns can be miscounted by one */
    float cosine = 1, sine = 1;
#pragma unroll
    for (int n = 18; n > 0; n -= 2) {
        cosine = 1 - cosine * (x * x * (1.0f / (float)(n * (n - 1))));
        sine = 1 - sine * (x * x * (1.0f / (float)(n * (n + 1))));
    }
    return make_float2(gain * cosine, gain * sine * x);
}

/* The comparison lets NaN through. */
DEVICE float saturate(float x)
{
    return fabsf(x) > 65504 ? copysignf(65504, x) : x;
}

struct head_job {
    const float *from, *gain;
    float epsilon;
    int size, pairs;
    uint32_t *to;
    int words;
};

/* Returns a job of size 0 past the last head. */
DEVICE head_job job_for(const kv_store_arguments &a, kv_store_row row, int head)
{
    const heads &all = a.heads;
    if (head < all.n_heads) {
        float *q = a.q + ((size_t)blockIdx.y * all.n_heads + head) * all.head_dim;
        return { q, a.q_gain, a.q_epsilon, all.head_dim, a.pairs, (uint32_t *)q, howmany(all.head_dim, 2) };
    }
    head -= all.n_heads;
    if (head >= 2 * all.n_kv_heads)
        return {};

    bool is_key = head < all.n_kv_heads;
    head -= is_key ? 0 : all.n_kv_heads;
    size_t at = (size_t)blockIdx.y * all.n_kv_heads + head;
    int pitch = is_key ? a.layout.key_pitch : a.layout.value_pitch;
    uint32_t *to = (uint32_t *)(row.page + head * a.layout.head_pitch + (int)row.slot * pitch);
    if (is_key)
        return { a.k + at * all.head_dim, a.k_gain, a.k_epsilon, all.head_dim, a.pairs, to, pitch / 2 };
    return { a.v + at * all.v_head_dim, nullptr, 0, all.v_head_dim, 0, to + a.layout.values_at / 2, pitch / 2 };
}

/* The loops are unrolled so that all the loads are in flight together. */
DEVICE void load_head(const head_job &job, float *head, int lane)
{
    constexpr int EACH = MAX_HEAD_DIM / WARP;
    float x[EACH], gains[EACH], squares = 0;
#pragma unroll
    for (int i = 0, at = lane; i < EACH; i++, at += WARP) {
        x[i] = at < job.size ? job.from[at] : 0;
        gains[i] = at < job.size && job.gain ? job.gain[at] : 1;
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
        squares += x[i] * x[i];
    float scale = job.gain ? rsqrtf(__fdividef(warp_sum(squares), (float)job.size) + job.epsilon) : 1;
#pragma unroll
    for (int i = 0, at = lane; i < EACH; i++, at += WARP)
        if (at < job.size)
            head[at] = x[i] * scale * gains[i];
}

DEVICE float rotated(const head_job &job, const float *head, const float2 *rotations, int at)
{
    if (at < job.pairs)
        return head[at] * rotations[at].x - head[at + job.pairs] * rotations[at].y;
    int pair = at - job.pairs;
    if (pair < job.pairs)
        return head[at] * rotations[pair].x + head[pair] * rotations[pair].y;
    return at < job.size ? head[at] : 0;
}

static __global__ void __launch_bounds__(THREADS) rope_kv_store(kv_store_arguments a)
{
    int thread = threadIdx.x, warp = thread / WARP, lane = thread % WARP;
    float2 *rotations = (float2 *)shared_memory();
    float *head = (float *)shared_memory() + (1 + warp) * MAX_HEAD_DIM;

    kv_store_row row = a.rows[blockIdx.y];
    float frequency = thread < a.pairs ? a.frequencies[thread] : 0;
    head_job job = job_for(a, row, blockIdx.x * KV_STORE_WARPS + warp);
    if (job.size)
        load_head(job, head, lane);
    int place = thread < a.pairs / 2 ? row.pos2d.row : row.pos2d.column;
    if (thread < a.pairs) /* the angle is rounded to F32, as it was in training */
        rotations[thread] = rotation_by((float)place * frequency, a.rotary_gain);
    __syncthreads();

    for (int word = lane; word < job.words; word += WARP)
        job.to[word] = pack_f16(saturate(rotated(job, head, rotations, 2 * word)),
                                saturate(rotated(job, head, rotations, 2 * word + 1)));
}

const struct kernel rope_kv_store_kernel = { "rope_kv_store", KERNEL_ENTRY(rope_kv_store), THREADS };
