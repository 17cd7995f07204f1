#include "kernels/sample.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

static bool beats(struct scored a, struct scored b)
{
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

static int best_first(const void *a, const void *b)
{
    return beats(*(const struct scored *)a, *(const struct scored *)b) ? -1 : 1;
}

static float highest(const float *logits, int count)
{
    float peak = logits[0];
    for (int i = 1; i < count; i++)
        if (__builtin_expect(logits[i] > peak, 0))
            peak = logits[i];
    return peak;
}

bool logits_are_finite(const float *logits, int count)
{
    bool all = true;
    for (int i = 0; i < count; i++)
        all &= fabsf(logits[i]) <= FLT_MAX;
    return all;
}

float logits_normalizer(const float *logits, int count)
{
    float peak = highest(logits, count);
    double total = 0;
    for (int i = 0; i < count; i++)
        if (logits[i] - peak > DRAW_NEGLIGIBLE)
            total += expf(logits[i] - peak);
    return peak + (float)log(total);
}

/* In a heap with the worst on top, puts `item` at or below `at`. */
static void sink(struct scored *heap, int size, int at, struct scored item)
{
    for (int child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && beats(heap[child], heap[child + 1]);
        if (!beats(item, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

int logits_best(const float *logits, int count, int wanted, struct scored *out)
{
    int size = MIN(wanted, count);
    for (int i = size - 1; i >= 0; i--)
        sink(out, size, i, (struct scored){ i, logits[i] });
    for (int i = size; i < count && size > 0; i++)
        if (logits[i] > out[0].score)
            sink(out, size, 0, (struct scored){ i, logits[i] });
    qsort(out, size, sizeof *out, best_first);
    return size;
}

static int lowest_token_first(const void *a, const void *b)
{
    return ((const struct scored *)a)->token - ((const struct scored *)b)->token;
}

/* Fills the candidates with probabilities relative to the best token's, which is 1, and returns how many there are. */
static int weigh(const struct draw *draw, const float *logits, struct scored *candidates, double *ret_total)
{
    int count = draw->drawable, kept = 0;
    if (draw->top_k)
        count = logits_best(logits, count, draw->top_k, candidates);
    double peak = draw->top_k ? candidates[0].score : highest(logits, count);
    *ret_total = 0;
    for (int i = 0; i < count; i++) {
        int32_t token = draw->top_k ? candidates[i].token : i;
        double exponent = (logits[token] - peak) / draw->temperature;
        if (exponent > DRAW_NEGLIGIBLE) {
            candidates[kept] = (struct scored){ token, expf((float)exponent) };
            *ret_total += candidates[kept++].score;
        }
    }
    return kept;
}

/* Keeps the fewest best candidates that make up top_p of the total, and of those the ones that reach min_p. */
static int narrow(const struct draw *draw, struct scored *candidates, int count, double total)
{
    /* Those below the second bound cannot together make up 1 - top_p, so they need not be sorted. */
    double least = fmin(fmax(draw->min_p, (1 - draw->top_p) * total / count), 1);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].score >= least)
            candidates[kept++] = candidates[i];
    if (draw->top_p >= 1)
        return kept;

    qsort(candidates, kept, sizeof *candidates, best_first);
    int nucleus = 1;
    for (double mass = candidates[0].score; nucleus < kept && mass < draw->top_p * total; nucleus++)
        mass += candidates[nucleus].score;
    return nucleus;
}

int32_t draw_token(const struct draw *draw, float *logits, struct scored *candidates)
{
    for (int i = 0; i < draw->tweak_count; i++) {
        const struct tweak *tweak = &draw->tweaks[i];
        double logit = logits[tweak->token];
        logit = (logit > 0 ? logit / tweak->damping : logit * tweak->damping) + tweak->shift;
        logits[tweak->token] = (float)fmin(fmax(logit, -FLT_MAX), FLT_MAX);
    }
    if (draw->temperature == 0) {
        logits_best(logits, draw->drawable, 1, candidates);
        return candidates[0].token;
    }

    double total, mass = 0;
    int count = weigh(draw, logits, candidates, &total), chosen = 0;
    count = narrow(draw, candidates, count, total);
    if (draw->top_k || draw->top_p < 1)
        qsort(candidates, count, sizeof *candidates, lowest_token_first);
    for (int i = 0; i < count; i++)
        mass += candidates[i].score;
    double point = draw->point * mass;
    while (chosen + 1 < count && (point -= candidates[chosen].score) >= 0)
        chosen++;
    return candidates[chosen].token;
}
