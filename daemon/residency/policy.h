/* policy.h: who gives up memory when a model needs some. It only decides, and knows nothing but numbers. */
#pragma once

#include "engine/memory/weights.h"

/* Another model that holds memory. */
struct candidate {
    uint64_t used;
    uint64_t spare; /* of that, in experts that it could run without */
    bool pinned;    /* or loading */
    bool busy;
    bool partial; /* it already reads experts as it goes, so it can lose more even if it is pinned or busy */
    bool leaving;

    /* The verdict. One that is busy goes when its requests have ended. */
    bool evict;
    uint64_t reclaim;
};

struct evict_plan {
    enum { PLAN_REFUSE, PLAN_WAIT, PLAN_GO } step;
    uint64_t granted;  /* to go with: from the least to the most */
    uint64_t fixed;    /* what the holders will not give up */
    uint64_t possible; /* what would be unused if they gave up all else */
};

/* Left free beside a model that cannot be whole, so that not every new page of context costs it an expert. */
static inline uint64_t budget_headroom(uint64_t limit)
{
    return limit / 32;
}

/* `more` is what the model wants beyond what it has. The holders are in order, the least recently used first. Only a
 * plan to wait has verdicts. */
struct evict_plan policy_plan(uint64_t limit, uint64_t unused, struct mem_range more, struct candidate *holders,
                              int count);
