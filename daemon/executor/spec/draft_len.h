/* draft_len.h: how many guesses are worth checking, by what passes have been seen to cost. It knows nothing but
 * numbers. Times are in passes of one row. */
#pragma once

#include "engine/sequence.h"

/* Zero it to start. */
struct verify_costs {
    struct cost {
        float extra; /* beyond that of the row that is no guess */
        int seen;
    } costs[MAX_DRAFT_TOKENS + 1]; /* by the guesses in a pass */
};

struct draft_len {
    int drafts;
    float gain; /* the tokens that it should give in the time of one */
};

/* Each guess has its odds, given those before it, and takes `making` to make. It is for none unless some clearly pay.
 */
struct draft_len draft_len_choose(const struct verify_costs *verify_costs, const float *acceptance, int max,
                                  float making);

void draft_len_record(struct verify_costs *verify_costs, int drafts, float time);
