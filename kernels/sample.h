/* sample.h: from logits to a token, on the host. A backend's `sample` is held against this. Tweaks come first, then
 * temperature, top_k, top_p and min_p, which is transformers' order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A token with a number: a bias, a logit or a probability. */
struct scored {
    int32_t token;
    float score;
};

/* A logit is divided by `penalty` if it is positive and otherwise multiplied, then shifted, and kept finite. */
struct logit_adjust {
    int32_t token;
    float penalty, shift;
};

/* A token this far below the best, in nats, is one draw in 10^13: not worth an exponential. */
enum { SAMPLE_NEGLIGIBLE = -30 };

struct sample_params {
    double temperature; /* 0 is greedy */
    double top_p, min_p;
    double quantile;  /* from 0 up to 1: where the lot falls, with what is left laid out in the order of the tokens */
    int top_k;        /* 0 is all. On a tie the lower token is the better */
    int valid_tokens; /* tokens from this one up are never drawn */
    const struct logit_adjust *adjusts; /* of distinct tokens */
    int adjust_count;
};

/* The logits are finite, and are tweaked in place. `candidates` is scratch for as many. */
int32_t sample_token(const struct sample_params *params, float *logits, struct scored *candidates);

bool logits_are_finite(const float *logits, int count);

/* ln of the sum of their exponentials: a logit less this is a log-probability. */
float logits_normalizer(const float *logits, int count);

/* The `wanted` highest, or all if there are fewer, highest first. Returns how many. */
int logits_best(const float *logits, int count, int wanted, struct scored *out);
