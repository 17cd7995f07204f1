#include "engine/sampler.h"

#include "base/mem.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A token this far below the best, in nats, is one draw in 10^13: not worth an exponential. */
enum { NEGLIGIBLE = -30 };

struct sampler {
    const struct sampling *sampling;
    int vocabulary, drawable;
    uint64_t random;
    float *adjusted; /* [vocabulary], as are the next three */
    struct scored *candidates;
    int32_t *uses; /* 0 for an unseen token; else 1 more than how often the reply has it */
    int32_t *seen;
    int seen_count;
};

static void note(struct sampler *sampler, int32_t token, bool in_reply)
{
    if (!sampler->uses[token]) {
        sampler->seen[sampler->seen_count++] = token;
        sampler->uses[token] = 1;
    }
    sampler->uses[token] += in_reply;
}

struct sampler *sampler_new(const struct sampling *sampling, int vocabulary, const int32_t *prompt, size_t count)
{
    struct sampler *sampler = xcalloc(1, sizeof *sampler);
    *sampler = (struct sampler){ sampling, vocabulary, vocabulary - sampling->padding, sampling->seed };
    sampler->adjusted = xcalloc(vocabulary, sizeof *sampler->adjusted);
    sampler->candidates = xcalloc(vocabulary, sizeof *sampler->candidates);
    sampler->uses = xcalloc(vocabulary, sizeof *sampler->uses);
    sampler->seen = xcalloc(vocabulary, sizeof *sampler->seen);
    for (size_t i = 0; i < count; i++)
        note(sampler, prompt[i], false);
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->adjusted);
    free(sampler->candidates);
    free(sampler->uses);
    free(sampler->seen);
    free(sampler);
}

/* From 0 up to 1, by splitmix64, whose streams are unrelated even for neighbouring seeds. */
static double uniform(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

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
        if (logits[i] - peak > NEGLIGIBLE)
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

static float bounded(double value)
{
    return (float)fmin(fmax(value, -FLT_MAX), FLT_MAX);
}

static const float *adjust(struct sampler *sampler, const float *logits)
{
    const struct sampling *sampling = sampler->sampling;
    float *adjusted = memcpy(sampler->adjusted, logits, sampler->vocabulary * sizeof *logits);
    for (int i = 0; i < sampler->seen_count; i++) {
        int32_t token = sampler->seen[i], uses = sampler->uses[token] - 1;
        double logit = adjusted[token];
        logit = logit > 0 ? logit / sampling->repetition_penalty : logit * sampling->repetition_penalty;
        adjusted[token] = bounded(logit - (uses ? sampling->presence_penalty + uses * sampling->frequency_penalty : 0));
    }
    for (const struct scored *bias = sampling->biases; bias && bias < sampling->biases + sampling->bias_count; bias++)
        adjusted[bias->token] = bounded((double)adjusted[bias->token] + bias->score);
    return adjusted;
}

/* Fills the candidates with probabilities relative to the best token's, which is 1, and returns how many there are. */
static int weigh(struct sampler *sampler, const float *logits, double *ret_total)
{
    const struct sampling *sampling = sampler->sampling;
    struct scored *candidates = sampler->candidates;
    int count = sampler->drawable, kept = 0;
    if (sampling->top_k)
        count = logits_best(logits, count, sampling->top_k, candidates);
    double peak = sampling->top_k ? candidates[0].score : highest(logits, count);
    *ret_total = 0;
    for (int i = 0; i < count; i++) {
        int32_t token = sampling->top_k ? candidates[i].token : i;
        double exponent = (logits[token] - peak) / sampling->temperature;
        if (exponent > NEGLIGIBLE) {
            candidates[kept] = (struct scored){ token, expf((float)exponent) };
            *ret_total += candidates[kept++].score;
        }
    }
    return kept;
}

/* Keeps the fewest best candidates that make up top_p of the total, and of those the ones that reach min_p. */
static int narrow(const struct sampling *sampling, struct scored *candidates, int count, double total)
{
    /* Those below the second bound cannot together make up 1 - top_p, so they need not be sorted. */
    double least = fmin(fmax(sampling->min_p, (1 - sampling->top_p) * total / count), 1);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].score >= least)
            candidates[kept++] = candidates[i];
    if (sampling->top_p >= 1)
        return kept;

    qsort(candidates, kept, sizeof *candidates, best_first);
    int nucleus = 1;
    for (double mass = candidates[0].score; nucleus < kept && mass < sampling->top_p * total; nucleus++)
        mass += candidates[nucleus].score;
    return nucleus;
}

int32_t sampler_draw(struct sampler *sampler, const float *logits)
{
    struct scored *candidates = sampler->candidates;
    int chosen = 0;
    logits = adjust(sampler, logits);
    if (sampler->sampling->temperature == 0) {
        logits_best(logits, sampler->drawable, 1, candidates);
    } else {
        double total, mass = 0;
        int count = weigh(sampler, logits, &total);
        count = narrow(sampler->sampling, candidates, count, total);
        for (int i = 0; i < count; i++)
            mass += candidates[i].score;
        double point = uniform(&sampler->random) * mass;
        while (chosen + 1 < count && (point -= candidates[chosen].score) >= 0)
            chosen++;
    }
    note(sampler, candidates[chosen].token, true);
    return candidates[chosen].token;
}
