/* sample.h: the kernels that draw tokens.
 *
 * A token's rank is a number that puts it in order: by its logit, and on a tie the lower token above. The vocabulary is
 * cut into sections, whose best ranks tell which of them need to be looked at again. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

BEGIN_ARGUMENTS

enum {
    TOKEN_BITS = 22,
    MAX_SECTIONS = 512,
    WARP_TOKENS = 16 * WARP, /* tokens that a warp reads at once; a section is a whole number of these */
};

/* A `struct draw`, with what is better worked out on the host. */
struct sample_row {
    const struct logit_adjust *adjusts;
    double top_p, quantile;
    double negligible_gap;     /* a logit this far below the best is negligible */
    double min_p_gap;          /* and one this far is sure to fall short of min_p */
    float inverse_temperature; /* 2 / temperature, kept finite */
    float min_p;
    int top_k, valid_tokens, adjust_count;
    int greedy;
};

struct sample_arguments {
    float *logits;
    const struct sample_row *row_params;
    uint64_t *section_best; /* [rows][sections] */
    int32_t *tokens;
    int64_t vocabulary;
    int sections, section_size;
};

/* Tweaks the logits and finds the bests, with a warp for each section. Blocks: x for those, y for rows. */
extern const struct kernel sample_reduce;

/* A block for each row. */
extern const struct kernel sample_choose;
extern const unsigned sample_choose_shared;

END_ARGUMENTS
