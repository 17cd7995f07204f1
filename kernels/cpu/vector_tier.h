/* vector_tier.h: all the tuned kernels, and the table of them. A tier's file chooses a body of vector.h and includes
 * this. */
#pragma once

#include "kernels/cpu/vector_attention.h"

static void norm(float *out, const float *x, const float *gain, int size, float epsilon)
{
    floats squares = splat(0);
    for (int i = 0; i < size; i += LANES) {
        floats value = load_some(x + i, size - i);
        squares = fused(value, value, squares);
    }
    float scale = 1 / sqrtf(sum_of_lanes(squares) / (float)size + epsilon);
    for (int i = 0; i < size; i += LANES)
        store_some(out + i, load_some(x + i, size - i) * scale * load_some(gain + i, size - i), size - i);
}

static void accumulate(float *sum, const float *x, float scale, int size)
{
    for (int i = 0; i < size; i += LANES)
        store_some(sum + i, fused(load_some(x + i, size - i), splat(scale), load_some(sum + i, size - i)), size - i);
}

#define VECTOR_TIER(name)                                                \
    {                                                                    \
        name, ENCODING_F16, multiply, attend, norm, accumulate, remember \
    }
