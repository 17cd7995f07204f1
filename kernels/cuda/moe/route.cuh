/* route.cuh: one warp chooses a row's experts, by taking repeated maxima of integer keys that sort like the biased
 * scores. */
#pragma once

#include "kernels/cuda/moe/moe.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

/* NaN has the worst key, but can still be chosen. */
static constexpr uint32_t TAKEN = 0, WORST = 1;

DEVICE uint32_t key_of(float biased_score)
{
    uint32_t bits = __float_as_uint(biased_score + 0.0f); /* so that -0 ties with 0 */
    return biased_score != biased_score ? WORST : bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float biased_score_of(uint32_t key)
{
    return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key);
}

/* Returns the index of the first highest key, and marks it TAKEN. Only lane i % 32 reads and writes key i. */
DEVICE int take_best(uint32_t *keys, int count)
{
    uint32_t best = TAKEN, where = 0;
    for_each_loaded<WARP>(
        threadIdx.x, count, [&](int i) { return keys[i]; },
        [&](int i, uint32_t key) {
            where = key > best ? i : where;
            best = max(best, key);
        });
    where = __reduce_min_sync(ALL_LANES, best == __reduce_max_sync(ALL_LANES, best) ? where : ~0u);
    if (where % WARP == threadIdx.x)
        keys[where] = TAKEN;
    return (int)where;
}

DEVICE void mask_groups(const route_arguments &p, uint32_t *keys, uint32_t *group_keys)
{
    int size = p.experts / p.groups;
    __syncwarp();
    for (int group = threadIdx.x; group < p.groups; group += WARP) {
        uint32_t first = WORST, second = WORST;
        for (int i = group * size; i < (group + 1) * size; i++) {
            second = max(second, min(first, keys[i]));
            first = max(first, keys[i]);
        }
        group_keys[group] = key_of(biased_score_of(first) + biased_score_of(second));
    }
    for (int i = 0; i < p.topk_groups; i++)
        take_best(group_keys, p.groups);
    __syncwarp();
    for (int i = threadIdx.x; i < p.experts; i += WARP)
        if (group_keys[i / size] != TAKEN)
            keys[i] = key_of(-INFINITY);
}

DEVICE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

DEVICE void choose_experts(const route_arguments &p, int row)
{
    uint32_t *keys = reinterpret_cast<uint32_t *>(shared_memory()), *group_keys = keys + MAX_EXPERTS;
    uint32_t *chosen = group_keys + MAX_EXPERTS / 2;
    float *scores = reinterpret_cast<float *>(chosen + MAX_ACTIVE_EXPERTS);
    for (int i = threadIdx.x; i < p.experts; i += ROUTE_THREADS) {
        float score = scores[i] = p.scores[(size_t)row * p.experts + i];
        keys[i] = key_of(p.sigmoid ? sigmoid(score) + (p.score_bias ? p.score_bias[i] : 0) : score);
    }
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;

    if (p.sigmoid && p.topk_groups < p.groups)
        mask_groups(p, keys, group_keys);
    for (int i = 0; i < p.active; i++) {
        int expert = take_best(keys, p.experts);
        if (threadIdx.x == 0)
            chosen[i] = expert;
    }
    __syncwarp();

    float peak = scores[chosen[0]], total = 0;
    auto weight_of = [&](uint32_t expert) { return p.sigmoid ? sigmoid(scores[expert]) : expf(scores[expert] - peak); };
    for (int i = threadIdx.x; i < (p.normalize ? p.active : p.experts); i += WARP)
        total += weight_of(p.normalize ? chosen[i] : i);
    total = p.normalize ? warp_sum(total) + 1e-20f : p.sigmoid ? 1 : warp_sum(total);
    for (int i = threadIdx.x; i < p.active; i += WARP) {
        float scale = p.expert_scales ? p.scale * p.expert_scales[chosen[i]] : p.scale;
        p.choices[row * p.active + i] = { (int32_t)chosen[i], weight_of(chosen[i]) / total * scale };
    }
}

DEVICE void write_normed(const route_arguments &p, int row)
{
    const float *x = p.x + (size_t)row * p.width;
    float squares = 0;
    for_each_loaded<ROUTE_THREADS>(
        threadIdx.x, p.width, [&](int col) { return x[col]; }, [&](int, float value) { squares += value * value; });
    squares = block_sum<ROUTE_THREADS>(squares, reinterpret_cast<float *>(shared_memory()));
    float factor = rsqrtf(squares / (float)p.width + p.epsilon);
    for_each_loaded<ROUTE_THREADS>(
        threadIdx.x, p.width, [&](int col) { return x[col] * factor * __ldg(p.gain + col); },
        [&](int col, float value) { p.normed[(size_t)row * p.width + col] = value; });
}

DEVICE void prefetch_route(const route_arguments &p)
{
    prefetch_floats(p.score_bias, p.experts);
    prefetch_floats(p.expert_scales, p.experts);
}
