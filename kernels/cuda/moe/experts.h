/* experts.h: the kernels before and after the experts' products. */
#pragma once

#include "kernels/cuda/matmul/matmul.h"

BEGIN_ARGUMENTS

/* One block sorts the choices by expert into the picks, and cuts those of the table's experts into tiles. The tiles
 * left over are empty. Its shared memory is a word for each expert. */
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
