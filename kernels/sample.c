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
        if (logits[i] - peak > SAMPLE_NEGLIGIBLE)
            total += expf(logits[i] - peak);
    return peak + (float)log(total);
}

/* Puts `item` at or below `at`, in a heap that has the worst token on top. */
static void sift_down(struct scored *heap, int size, int at, struct scored item)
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
        sift_down(out, size, i, (struct scored){ i, logits[i] });
    for (int i = size; i < count && size > 0; i++)
        if (logits[i] > out[0].score)
            sift_down(out, size, 0, (struct scored){ i, logits[i] });
    qsort(out, size, sizeof *out, best_first);
    return size;
}

static int lowest_token_first(const void *a, const void *b)
{
    return ((const struct scored *)a)->token - ((const struct scored *)b)->token;
}

/* Fills the candidates with probabilities relative to the best token's, which is 1, and returns how many there are. */
static int softmax_candidates(const struct sample_params *params, const float *logits, struct scored *candidates,
                              double *ret_total)
{
    int count = params->valid_tokens, kept = 0;
    if (params->top_k)
        count = logits_best(logits, count, params->top_k, candidates);
    double peak = params->top_k ? candidates[0].score : highest(logits, count);
    *ret_total = 0;
    for (int i = 0; i < count; i++) {
        int32_t token = params->top_k ? candidates[i].token : i;
        double exponent = (logits[token] - peak) / params->temperature;
        if (exponent > SAMPLE_NEGLIGIBLE) {
            candidates[kept] = (struct scored){ token, expf((float)exponent) };
            *ret_total += candidates[kept++].score;
        }
    }
    return kept;
}

/* Keeps the fewest best candidates that make up top_p of the total, and of those the ones that reach min_p. */
static int apply_top_p_min_p(const struct sample_params *params, struct scored *candidates, int count, double total)
{
    /* Candidates below the second bound together weigh less than 1 - top_p, so they need not be sorted. */
    double least = fmin(fmax(params->min_p, (1 - params->top_p) * total / count), 1);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].score >= least)
            candidates[kept++] = candidates[i];
    if (params->top_p >= 1)
        return kept;

    qsort(candidates, kept, sizeof *candidates, best_first);
    int nucleus = 1;
    for (double mass = candidates[0].score; nucleus < kept && mass < params->top_p * total; nucleus++)
        mass += candidates[nucleus].score;
    return nucleus;
}

int32_t sample_token(const struct sample_params *params, float *logits, struct scored *candidates)
{
    for (int i = 0; i < params->adjust_count; i++) {
        const struct logit_adjust *adjust = &params->adjusts[i];
        double logit = logits[adjust->token];
        logit = (logit > 0 ? logit / adjust->penalty : logit * adjust->penalty) + adjust->shift;
        logits[adjust->token] = (float)fmin(fmax(logit, -FLT_MAX), FLT_MAX);
    }
    if (params->temperature == 0) {
        logits_best(logits, params->valid_tokens, 1, candidates);
        return candidates[0].token;
    }

    double total, mass = 0;
    int count = softmax_candidates(params, logits, candidates, &total), chosen = 0;
    count = apply_top_p_min_p(params, candidates, count, total);
    if (params->top_k || params->top_p < 1)
        qsort(candidates, count, sizeof *candidates, lowest_token_first);
    for (int i = 0; i < count; i++)
        mass += candidates[i].score;
    double quantile = params->quantile * mass;
    while (chosen + 1 < count && (quantile -= candidates[chosen].score) >= 0)
        chosen++;
    return candidates[chosen].token;
}
