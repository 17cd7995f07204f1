/* draft_len.h: how many guesses are worth checking, by what passes have been seen to cost. It knows nothing but
 * numbers. Times are in passes of one row. */
#pragma once

#include "engine/sequence.h"

/* Zero it to start. */
struct tariff {
    struct cost {
        float extra; /* beyond that of the row that is no guess */
        int seen;
    } costs[MAX_GUESSES + 1]; /* by the guesses in a pass */
};

struct wager {
    int guesses;
    float gain; /* the tokens that it should give in the time of one */
};

/* Each guess has its odds, given those before it, and takes `making` to make. It is for none unless some clearly pay.
 */
struct wager wager_best(const struct tariff *tariff, const float *odds, int most, float making);

void wager_note(struct tariff *tariff, int guesses, float time);
