/* combine.cuh: the weighted sum of a row's experts, in the order of its choices. */
#pragma once

#include "kernels/cuda/moe/moe.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

/* The fma is explicit, so that every kernel which calls this rounds alike. */
DEVICE void combine_column(const combine_arguments &p, int row, int col)
{
    if (col >= p.width)
        return;
    float *out = p.out + (size_t)row * p.width + col, sum = p.add ? *out : 0;
    int first = row * p.active;
    for_each_loaded<1>(
        0, p.active,
        [&](int i) { return make_float2(p.choices[first + i].weight, p.results[(size_t)(first + i) * p.width + col]); },
        [&](int, float2 result) { sum = fmaf(p.scale * result.x, result.y, sum); });
    *out = sum;
}
