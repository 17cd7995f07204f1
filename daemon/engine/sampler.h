/* sampler.h: from logits to a token. Penalties and biases come first, then temperature, top_k, top_p and min_p, which
 * is transformers' order. */
#pragma once

#include "proto/cc.h"

/* A token with a number: a bias, a logit or a probability. */
struct scored {
    int32_t token;
    float score;
};

struct sampling {
    double temperature; /* 0 is greedy */
    double top_p, min_p;
    int top_k;                                  /* 0 is all */
    double presence_penalty, frequency_penalty; /* on the tokens of the reply, as OpenAI's */
    double repetition_penalty;                  /* on those of the prompt too, as transformers' */
    uint64_t seed;
    struct scored *biases; /* borrowed */
    size_t bias_count;
    int padding; /* so many of the highest ids have no text, and are never drawn */
};

struct sampler;

/* The sampling is borrowed. Its tokens and the prompt's are all below `vocabulary`. */
struct sampler *sampler_new(const struct sampling *sampling, int vocabulary, const int32_t *prompt, size_t count);
void sampler_free(struct sampler *sampler); /* accepts NULL */

/* The logits are finite, and are left as they are. */
int32_t sampler_draw(struct sampler *sampler, const float *logits);

bool logits_are_finite(const float *logits, int count);

/* ln of the sum of their exponentials: a logit less this is a log-probability. */
float logits_normalizer(const float *logits, int count);

/* The `wanted` highest, or all if there are fewer, highest first. Returns how many. */
int logits_best(const float *logits, int count, int wanted, struct scored *out);
