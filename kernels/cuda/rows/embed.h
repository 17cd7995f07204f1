/* embed.h: the kernels that pick rows. A block's y is its row, and a thread has one column. */
#pragma once

#include "kernels/cuda/matmul/layout.h"

BEGIN_ARGUMENTS

struct embed_arguments {
    const uint8_t *panels;
    const int32_t *tokens;
    float *out;
    struct layout layout;
    float scale;
    const float *weights; /* or NULL */
    int add, unused;
};

struct gather_arguments {
    const float *x;
    const int32_t *picks;
    float *out;
    int width, add;
};

extern const struct kernel embed_kernel, gather_kernel;

END_ARGUMENTS
