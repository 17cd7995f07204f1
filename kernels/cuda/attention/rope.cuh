/* rope.cuh: the norm and the rotary embedding of a head, on its way to F16. For attention and for its indexer. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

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

/* A warp applies the RMSNorm, if there is a gain, to the elements that read(index) gives, and writes them to `head`.
 * The loops are unrolled so that all the loads are in flight together. */
template <int MAX_SIZE = MAX_LATENT_HEAD_DIM, class Read>
DEVICE void load_head(float *head, int size, const float *gain, float epsilon, Read read)
{
    constexpr int EACH = MAX_SIZE / WARP;
    int lane = threadIdx.x % WARP;
    float x[EACH], gains[EACH], squares = 0;
#pragma unroll
    for (int i = 0, at = lane; i < EACH; i++, at += WARP) {
        x[i] = at < size ? read(at) : 0;
        gains[i] = at < size && gain ? gain[at] : 1;
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
        squares += x[i] * x[i];
    float scale = gain ? rsqrtf(__fdividef(warp_sum(squares), (float)size) + epsilon) : 1;
#pragma unroll
    for (int i = 0, at = lane; i < EACH; i++, at += WARP)
        if (at < size)
            head[at] = x[i] * scale * gains[i];
}

/* A warp rotates the first `pairs` pairs of a head, scales it, and writes it as F16, padded with zeros to `words`. */
DEVICE void store_head(uint32_t *to, int words, const float *head, int size, const float2 *rotations, int pairs,
                       float scale)
{
    auto rotated = [&](int at) {
        if (at < pairs)
            return head[at] * rotations[at].x - head[at + pairs] * rotations[at].y;
        int pair = at - pairs;
        if (pair < pairs)
            return head[at] * rotations[pair].x + head[pair] * rotations[pair].y;
        return at < size ? head[at] : 0;
    };
    for (int word = threadIdx.x % WARP; word < words; word += WARP)
        to[word] = pack_f16(saturate(scale * rotated(2 * word)), saturate(scale * rotated(2 * word + 1)));
}
