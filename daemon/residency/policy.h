/* policy.h: decides which models give up memory when one needs some. It is a pure function of numbers. */
#pragma once

#include "engine/memory/weights.h"

/* A part of another model that could be evicted. */
struct candidate {
    uint64_t used;
    uint64_t spare; /* the part of `used` that it can give up and still run */
    bool pinned;    /* it cannot be evicted whole: pinned by the user, loading, or needed by a request */
    bool busy;
    bool partial; /* it can give up `spare` even if it is pinned or busy, since it already reads experts on demand */
    bool leaving;

    /* The policy's verdict. A busy candidate is evicted when its requests have ended. */
    bool evict;
    uint64_t reclaim;
};

struct evict_plan {
    enum { PLAN_REFUSE, PLAN_WAIT, PLAN_GO } step;
    uint64_t granted;  /* with PLAN_GO, the bytes that the asker may take */
    uint64_t fixed;    /* what the candidates will not give up */
    uint64_t possible; /* what would be free if they gave up all else */
};

/* `more` is what the asker wants beyond what it has. The candidates are in order, the least recently used first. Their
 * verdicts count only with PLAN_WAIT. */
struct evict_plan policy_plan(uint64_t limit, uint64_t unused, struct mem_range more, struct candidate *holders,
                              int count);
