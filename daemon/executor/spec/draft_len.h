/* draft_len.h: chooses how many draft tokens to verify, from the measured cost of a pass. Times are in units of a pass
 * of one row. */
#pragma once

#include "engine/sequence.h"

/* Zero it to start. */
struct verify_costs {
    struct cost {
        float extra; /* the time beyond that of a one-row pass */
        int seen;
    } costs[MAX_DRAFT_TOKENS + 1]; /* by the number of draft tokens in the pass */
};

struct draft_len {
    int drafts;
    float gain; /* the expected speed-up */
};

/* acceptance[i] is the probability that draft token i is accepted if those before it are, and each takes `making` to
 * draft. The choice is no drafts unless some clearly pay. */
struct draft_len draft_len_choose(const struct verify_costs *verify_costs, const float *acceptance, int max,
                                  float making);

void draft_len_record(struct verify_costs *verify_costs, int drafts, float time);
