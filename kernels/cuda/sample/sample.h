/* sample.h: the kernels that sample tokens.
 *
 * A token's rank is an integer that sorts by logit, with the lower token id higher on a tie. The vocabulary is cut into
 * sections, and each section's best rank tells whether it needs to be read again. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

BEGIN_ARGUMENTS

enum {
    TOKEN_BITS = 22,
    MAX_SECTIONS = 512,
    WARP_TOKENS = 16 * WARP, /* tokens that a warp reads at once; a section is a whole number of these */
};

/* One row's struct sample_params, with some values precomputed on the host. */
struct sample_row {
    const struct logit_adjust *adjusts;
    double top_p, quantile;
    double negligible_gap;     /* a logit this far below the best is negligible */
    double min_p_gap;          /* a logit this far below the best is sure to fall short of min_p */
    float inverse_temperature; /* 2 / temperature, kept finite */
    float min_p;
    int top_k, valid_tokens, adjust_count;
    int greedy;
};

struct sample_arguments {
    float *logits;
    const struct sample_row *row_params;
    uint64_t *section_best; /* [rows][sections] */
    uint64_t
        *section_masses; /* the same, for rows that have top_p and no top_k; each is relative to its section's best */
    int32_t *tokens;
    int64_t vocabulary;
    int sections, section_size;
};

/* Adjusts the logits and summarizes the sections, with a warp for each section. Blocks: x for sections, y for rows. */
extern const struct kernel sample_reduce;

/* Chooses the token, with a block for each row. */
extern const struct kernel sample_choose;
extern const unsigned sample_choose_shared;

END_ARGUMENTS
