/* scan.cuh: what Mamba-2's kernels have in common. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/cuda/ssm/scan.h"

#include <math.h>

DEVICE float silu(float x)
{
    return __fdividef(x, 1 + expf(-x));
}

/* Calls `take` with each stretch of the chain that begins at this block, if one does. */
template <class Take> DEVICE void for_chain(const scan_arguments &a, Take take)
{
    scan_stretch stretch = a.stretches[blockIdx.y];
    for (int i = 0, count = (int)stretch.chain; i < count;) {
        take(stretch);
        if (++i < count)
            stretch = a.stretches[blockIdx.y + i];
    }
}
