#include "engine/sampler.h"

#include "proto/util/mem.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Far below any logit, and still finite when it is divided by a temperature. */
static const double SUPPRESSING_BIAS = -1e30;

/* A token that has a logit bias, or has occurred in the prompt or the reply. */
struct known {
    int32_t token;
    size_t seen_at; /* the length of the text just after its last use; 0 if it has none */
    int uses;       /* how often it has occurred in the reply, within the presence_window */
    double bias;
};

struct sampler {
    const struct sampling *sampling;
    int vocab_size;
    uint64_t random;
    size_t length;   /* of the prompt and the reply so far */
    float *adjusted; /* [vocabulary], as are the next two */
    struct scored *candidates;
    int32_t *places; /* 1 more than a token's index in `known`, or 0 */
    struct known *known;
    struct logit_adjust *adjusts;
    int32_t *reply; /* the tokens sampled so far, kept only if there is a presence_window */
    size_t reply_count, reply_capacity;
    size_t known_count, known_capacity, adjust_capacity;
};

static struct known *know(struct sampler *sampler, int32_t token)
{
    if (!sampler->places[token]) {
        GROW(sampler->known, sampler->known_capacity, sampler->known_count + 1);
        sampler->known[sampler->known_count++] = (struct known){ token };
        sampler->places[token] = (int32_t)sampler->known_count;
    }
    return &sampler->known[sampler->places[token] - 1];
}

struct sampler *sampler_new(const struct sampling *sampling, int vocab_size, const int32_t *prompt, size_t count)
{
    struct sampler *sampler = xcalloc(1, sizeof *sampler);
    *sampler = (struct sampler){ sampling, vocab_size, sampling->seed, count };
    sampler->adjusted = xcalloc(vocab_size, sizeof *sampler->adjusted);
    sampler->candidates = xcalloc(vocab_size, sizeof *sampler->candidates);
    sampler->places = xcalloc(vocab_size, sizeof *sampler->places);
    for (size_t i = 0; i < count && sampling->repetition_penalty != 1; i++)
        know(sampler, prompt[i])->seen_at = i + 1;
    for (size_t i = 0; i < sampling->bias_count; i++)
        know(sampler, sampling->biases[i].token)->bias += sampling->biases[i].score;
    for (size_t i = 0; i < sampling->suppressed_count; i++)
        if (sampling->suppressed[i] < vocab_size)
            know(sampler, sampling->suppressed[i])->bias = SUPPRESSING_BIAS;
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->adjusted);
    free(sampler->candidates);
    free(sampler->places);
    free(sampler->known);
    free(sampler->reply);
    free(sampler->adjusts);
    free(sampler);
}

/* The stream is splitmix64, whose streams are unrelated even for neighbouring seeds. */
static const uint64_t RANDOM_STRIDE = 0x9e3779b97f4a7c15;

/* From 0 up to 1. */
static double uniform(uint64_t z)
{
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

static float bounded(double value, double min)
{
    return (float)fmin(fmax(value, min), FLT_MAX);
}

struct sample_params sampler_plan(struct sampler *sampler)
{
    const struct sampling *sampling = sampler->sampling;
    GROW(sampler->adjusts, sampler->adjust_capacity, sampler->known_count);
    int count = 0;
    for (size_t i = 0; i < sampler->known_count; i++) {
        const struct known *known = &sampler->known[i];
        double penalty = known->uses ? sampling->presence_penalty + known->uses * sampling->frequency_penalty : 0;
        size_t window = sampling->repetition_window ? (size_t)sampling->repetition_window : SIZE_MAX;
        bool repeats = known->seen_at && sampler->length - known->seen_at < window;
        struct logit_adjust adjust = { known->token, repeats ? bounded(sampling->repetition_penalty, FLT_MIN) : 1,
                                       bounded(known->bias - penalty, -FLT_MAX) };
        if (adjust.penalty != 1 || adjust.shift != 0)
            sampler->adjusts[count++] = adjust;
    }
    return (struct sample_params){
        .temperature = sampling->temperature,
        .top_p = sampling->top_p,
        .min_p = sampling->min_p,
        .quantile = uniform(sampler->random + RANDOM_STRIDE),
        .top_k = sampling->top_k,
        .valid_tokens = sampler->vocab_size - sampling->padding,
        .adjusts = sampler->adjusts,
        .adjust_count = count,
    };
}

void sampler_accept(struct sampler *sampler, int32_t token)
{
    struct known *known = know(sampler, token);
    known->seen_at = ++sampler->length;
    known->uses++;
    sampler->random += RANDOM_STRIDE;

    size_t window = (size_t)sampler->sampling->presence_window;
    if (!window)
        return;
    GROW(sampler->reply, sampler->reply_capacity, sampler->reply_count + 1);
    sampler->reply[sampler->reply_count++] = token;
    if (sampler->reply_count > window)
        know(sampler, sampler->reply[sampler->reply_count - 1 - window])->uses--;
}

int32_t sampler_sample(struct sampler *sampler, const float *logits)
{
    struct sample_params params = sampler_plan(sampler);
    memcpy(sampler->adjusted, logits, sampler->vocab_size * sizeof *logits);
    return sample_token(&params, sampler->adjusted, sampler->candidates);
}

static int ascending(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

int32_t sampler_sample_among(struct sampler *sampler, const float *logits, const int32_t *tokens, int count)
{
    struct sample_params params = sampler_plan(sampler);
    for (int i = 0; i < count; i++)
        sampler->adjusted[i] = logits[tokens[i]];
    int kept = 0;
    for (int i = 0; i < params.adjust_count; i++) {
        struct logit_adjust adjust = sampler->adjusts[i];
        const int32_t *found = bsearch(&adjust.token, tokens, count, sizeof *tokens, ascending);
        if (found)
            sampler->adjusts[kept++] = (struct logit_adjust){ (int32_t)(found - tokens), adjust.penalty, adjust.shift };
    }
    params.adjust_count = kept;
    params.valid_tokens = count;
    params.quantile = uniform(~(sampler->random + RANDOM_STRIDE));
    return tokens[sample_token(&params, sampler->adjusted, sampler->candidates)];
}
