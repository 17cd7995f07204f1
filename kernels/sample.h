/* sample.h: samples a token from logits, on the host. It is also the reference for a backend's sample(). Logit
 * adjustments come first, then temperature, top_k, top_p and min_p, which is transformers' order. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A token with a number: a bias, a logit or a probability. */
struct scored {
    int32_t token;
    float score;
};

/* A positive logit is divided by `penalty`, and any other is multiplied. Then it is shifted, and kept finite. */
struct logit_adjust {
    int32_t token;
    float penalty, shift;
};

/* A token this far below the best, in nats, is sampled once in 10^13 times, so its exponential is not computed. */
enum { SAMPLE_NEGLIGIBLE = -30 };

struct sample_params {
    double temperature; /* 0 is greedy */
    double top_p, min_p;
    double quantile;  /* the random number in [0, 1), applied to the remaining tokens in order of id */
    int top_k;        /* 0 keeps all; a tie goes to the lower token id */
    int valid_tokens; /* tokens from this id up are never sampled */
    const struct logit_adjust *adjusts; /* at most one for each token */
    int adjust_count;
};

/* The logits must be finite, and are adjusted in place. `candidates` is scratch, one for each logit. */
int32_t sample_token(const struct sample_params *params, float *logits, struct scored *candidates);

bool logits_are_finite(const float *logits, int count);

/* The log-sum-exp of the logits. A logit minus this is a log-probability. */
float logits_normalizer(const float *logits, int count);

/* Writes the `wanted` highest logits, or all if there are fewer, highest first. Returns their count. */
int logits_best(const float *logits, int count, int wanted, struct scored *out);
