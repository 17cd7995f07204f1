/* normalize.h: the kernel for a norm that is not fused with a matmul. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

enum { NORMALIZE_WARPS = 8, NORMALIZE_SHARED_BYTES = 3 * NORMALIZE_WARPS * sizeof(float) };

BEGIN_ARGUMENTS

/* A block for each row. */
struct normalize_arguments {
    const float *x, *gain, *bias;
    float *out;
    int width, centered;
    float epsilon;
    int unused;
};

extern const struct kernel normalize_kernel;

END_ARGUMENTS
