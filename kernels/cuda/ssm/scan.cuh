/* scan.cuh: what Mamba-2's kernels have in common. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/cuda/ssm/scan.h"

#include <math.h>

DEVICE float silu(float x)
{
    return __fdividef(x, 1 + expf(-x));
}

/* Calls `take` with each segment of the chain that begins at this block, if one does. */
template <class Take> DEVICE void for_chain(const scan_arguments &a, Take take)
{
    scan_segment segment = a.segments[blockIdx.y];
    for (int i = 0, count = (int)segment.chain; i < count;) {
        take(segment);
        if (++i < count)
            segment = a.segments[blockIdx.y + i];
    }
}
