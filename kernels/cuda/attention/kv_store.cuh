/* kv_store.cuh: takes a new row's heads through their norms and RoPE, for rope_kv_store.cu and flash.cu. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/rope.cuh"

struct head_job {
    const float *from, *gain;
    float epsilon;
    int size, pairs;
    uint32_t *to;
    int words;
    float scale = 1;
};

/* `index` is the row's in the batch. Returns a job of size 0 past the last head. */
DEVICE head_job job_for(const kv_store_arguments &a, kv_store_row row, int index, int head)
{
    const heads &all = a.heads;
    if (head < all.n_heads) {
        float *q = a.q + ((size_t)index * all.n_heads + head) * all.head_dim;
        return {
            q, a.q_gain, a.q_epsilon, all.head_dim, a.pairs, (uint32_t *)q, howmany(all.head_dim, 2), row.temperature
        };
    }
    head -= all.n_heads;
    if (head >= (a.v ? 2 : 1) * all.n_kv_heads)
        return {};

    bool is_key = head < all.n_kv_heads;
    head -= is_key ? 0 : all.n_kv_heads;
    size_t at = (size_t)index * all.n_kv_heads + head;
    int pitch = is_key ? a.layout.key_pitch : a.layout.value_pitch;
    uint32_t *to = (uint32_t *)(row.page + head * a.layout.head_pitch + row.slot * pitch);
    if (is_key)
        return { a.k + at * all.head_dim, a.k_gain, a.k_epsilon, all.head_dim, a.pairs, to, pitch / 2 };
    return { a.v + at * all.v_head_dim, nullptr, 0, all.v_head_dim, 0, to + a.layout.values_at / 2, pitch / 2 };
}

/* A block with a thread for each pair writes the row's rotations to shared memory. It reads only graph inputs. */
DEVICE void prepare_row(const kv_store_arguments &a, kv_store_row row, float2 *rotations)
{
    int thread = threadIdx.x, place = thread < a.pairs / 2 ? row.pos2d.row : row.pos2d.column;
    prefetch_floats(a.q_gain, a.heads.head_dim);
    prefetch_floats(a.k_gain, a.heads.head_dim);
    if (thread < a.pairs) /* the angle is rounded to F32, as it was in training */
        rotations[thread] = rotation_by((float)place * a.frequencies[thread], a.rotary_gain);
    __syncthreads();
}

/* `head` is the warp's own shared memory, of MAX_SIZE floats. */
template <int MAX_SIZE> DEVICE void run_job(const head_job &job, float *head, const float2 *rotations)
{
    if (job.size)
        load_head<MAX_SIZE>(head, job.size, job.gain, job.epsilon, [&](int at) { return job.from[at]; });
    __syncwarp();
    store_head(job.to, job.words, head, job.size, rotations, job.pairs, job.scale);
    __syncwarp();
}
