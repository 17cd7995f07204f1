#include "executor/spec/draft_len.h"

#include <math.h>

/* Few, so that each is soon measured, and a GPU has few graphs. */
static const int sizes[] = { 1, 2, 3, 5, 7, 11, MAX_GUESSES };

static const float WORTH_IT = 1.2f;

/* One that has not been tried is taken to be cheap, but no cheaper than a smaller one. */
struct wager wager_best(const struct tariff *tariff, const float *odds, int most, float making)
{
    struct wager best = { 0, 1 };
    float tokens = 1, chance = 1, extra = 0;
    for (int guesses = 1, next = 0; guesses <= most; guesses++) {
        tokens += chance *= odds[guesses - 1];
        if (guesses != sizes[next])
            continue;
        next++;
        const struct cost *cost = &tariff->costs[guesses];
        extra = cost->seen ? cost->extra : fmaxf(extra, 0.1f * (float)guesses);
        float gain = tokens / (1 + extra + making * (float)guesses);
        if (gain > fmaxf(best.gain, WORTH_IT))
            best = (struct wager){ guesses, gain };
    }
    return best;
}

/* A cost is measured only while it pays, so one that was timed at a busy moment must fade. */
void wager_note(struct tariff *tariff, int guesses, float time)
{
    enum { MEMORY = 8, FADING = 2000 }; /* passes */
    for (struct cost *cost = tariff->costs; cost <= tariff->costs + MAX_GUESSES; cost++)
        cost->extra -= cost->extra / FADING;
    struct cost *cost = &tariff->costs[guesses];
    cost->seen = MIN(cost->seen + 1, MEMORY);
    cost->extra += (fminf(fmaxf(time - 1, 0), 2 * (float)guesses) - cost->extra) / (float)cost->seen;
}
