/* sampler.h: the sampling state of one reply: its random stream, and the tokens that are penalised. */
#pragma once

#include "kernels/sample.h"
#include "proto/cc.h"

struct sampling {
    double temperature; /* 0 is greedy */
    double top_p, min_p;
    int top_k;                                  /* 0 keeps all tokens */
    double presence_penalty, frequency_penalty; /* on the tokens of the reply, as OpenAI's */
    double repetition_penalty;                  /* on the tokens of the prompt too, as transformers' */
    int repetition_window;                      /* the last tokens that repetition_penalty applies to; 0 for all */
    int presence_window;                        /* the same for presence_penalty and frequency_penalty */
    uint64_t seed;
    struct scored *biases; /* borrowed */
    size_t bias_count;
    const int32_t *suppressed; /* tokens that are never sampled, which may lie beyond the vocabulary; borrowed */
    size_t suppressed_count;
    int padding; /* this many of the highest ids have no text, and are never sampled */
};

struct sampler;

/* `sampling` is borrowed. Every token in its biases and in the prompt is below `vocab_size`. */
struct sampler *sampler_new(const struct sampling *sampling, int vocab_size, const int32_t *prompt, size_t count);
void sampler_free(struct sampler *sampler); /* accepts NULL */

/* Describes the next sample, for a device to take. The description stays valid, and the same, until
 * sampler_accept(). */
struct sample_params sampler_plan(struct sampler *sampler);
void sampler_accept(struct sampler *sampler, int32_t token);

/* Takes the next sample on the host. The logits must be finite, and are not changed. */
int32_t sampler_sample(struct sampler *sampler, const float *logits);

/* Samples again after a grammar has refused the token, with a fresh random number and among `tokens` alone, which
 * ascend. */
int32_t sampler_sample_among(struct sampler *sampler, const float *logits, const int32_t *tokens, int count);
