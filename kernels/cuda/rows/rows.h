/* rows.h: the kernels that work on each row by itself, with no matmul. */
#pragma once

#include "kernels/cuda/matmul/layout.h"

BEGIN_ARGUMENTS

/* For this and gather_arguments, a block's y is its row, and a thread has one column. */
struct embed_arguments {
    const uint8_t *panels;
    const int32_t *order, *tokens; /* `order` is the table's, or NULL */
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

enum { NORMALIZE_WARPS = 8, NORMALIZE_SHARED_BYTES = 3 * NORMALIZE_WARPS * sizeof(float) };

/* A block for each group of each row. */
struct normalize_arguments {
    const float *x, *gain, *bias;
    float *out;
    int width, centered;
    float epsilon;
    int groups;
};

/* A block's x is its row, since there may be more rows than a grid's y allows. A thread has one column. */
struct elementwise_arguments {
    const float *x, *y;
    float *out;
    int x_stride, y_stride, out_stride, width, unary, broadcast, add;
    float scale;
};

/* A block for each row. It needs a float of shared memory for each warp. */
struct dot_arguments {
    const float *x, *y;
    float *out;
    int width;
    float scale;
};

extern const struct kernel embed_kernel, gather_kernel, normalize_kernel, elementwise_kernel, dot_kernel;

END_ARGUMENTS
