/* moe.h: the kernels around the experts' matmuls: routing, grouping by expert, and the weighted sum. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

/* The router's shared memory, in words: a key for each expert and each group, the chosen experts, and the scores. */
enum { ROUTE_WORDS = MAX_EXPERTS + MAX_EXPERTS / 2 + MAX_ACTIVE_EXPERTS + MAX_EXPERTS };
enum { ROUTE_THREADS = 256 };

struct tile;

BEGIN_ARGUMENTS

/* blockIdx.x is the row. Blocks with y = 0 choose its experts, and those with y = 1 write its normalized copy. */
struct route_arguments {
    const float *scores, *score_bias, *expert_scales;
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

/* One block sorts the choices by expert into `picks`, and cuts those whose experts are in `table` into tiles. Any other
 * tiles are left empty. It needs a word of shared memory for each expert. */
struct group_arguments {
    const uintptr_t *table;
    const struct choice *choices;
    struct tile *tiles;
    int *picks;
    int experts, choice_count, tile_tokens, tile_count;
};

/* A block's y is its row, and a thread has one column. */
struct combine_arguments {
    const struct choice *choices;
    const float *results;
    float *out;
    int width, active, add;
    float scale;
};

extern const struct kernel group_kernel, combine_kernel;

END_ARGUMENTS
