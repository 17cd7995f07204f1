#include "executor/spec/draft_len.h"

#include <math.h>

/* The draft lengths to choose from. There are few, so that each is soon measured and a GPU has few graphs. */
static const int sizes[] = { 1, 2, 3, 5, 7, 11, MAX_DRAFT_TOKENS };

static const float WORTH_IT = 1.2f;

/* A length that has not been measured is assumed to be cheap, but no cheaper than a shorter one. */
struct draft_len draft_len_choose(const struct verify_costs *verify_costs, const float *acceptance, int max,
                                  float making)
{
    struct draft_len best = { 0, 1 };
    float tokens = 1, chance = 1, extra = 0;
    for (int drafts = 1, next = 0; drafts <= max; drafts++) {
        tokens += chance *= acceptance[drafts - 1];
        if (drafts != sizes[next])
            continue;
        next++;
        const struct cost *cost = &verify_costs->costs[drafts];
        extra = cost->seen ? cost->extra : fmaxf(extra, 0.1f * (float)drafts);
        float gain = tokens / (1 + extra + making * (float)drafts);
        if (gain > fmaxf(best.gain, WORTH_IT))
            best = (struct draft_len){ drafts, gain };
    }
    return best;
}

/* A length is measured only while it is chosen, so a cost that was measured at a busy moment must fade. */
void draft_len_record(struct verify_costs *verify_costs, int drafts, float time)
{
    enum { MEMORY = 8, FADING = 2000 }; /* in passes */
    for (struct cost *cost = verify_costs->costs; cost <= verify_costs->costs + MAX_DRAFT_TOKENS; cost++)
        cost->extra -= cost->extra / FADING;
    struct cost *cost = &verify_costs->costs[drafts];
    cost->seen = MIN(cost->seen + 1, MEMORY);
    cost->extra += (fminf(fmaxf(time - 1, 0), 2 * (float)drafts) - cost->extra) / (float)cost->seen;
}
