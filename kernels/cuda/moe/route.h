/* route.h: the kernel that chooses experts. A block's x is its row. Those with a y of 1 normalise the row instead. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

/* Shared memory, in words: a key for each expert and each group, and the chosen. */
enum { ROUTE_WORDS = MAX_EXPERTS + MAX_EXPERTS / 2 + MAX_ACTIVE_EXPERTS };

BEGIN_ARGUMENTS

struct route_arguments {
    const float *scores, *score_bias;
    struct choice *choices;
    const float *x, *gain;
    float *normed;
    int width;
    float epsilon;
    int experts, active, groups, topk_groups, sigmoid, normalize;
    float scale;
    int unused;
};

extern const struct kernel route_kernel;

END_ARGUMENTS
