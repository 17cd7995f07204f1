/* sampler.h: what one reply's draws remember: its random stream, and the tokens that are penalised. */
#pragma once

#include "kernels/draw.h"
#include "proto/cc.h"

struct sampling {
    double temperature; /* 0 is greedy */
    double top_p, min_p;
    int top_k;                                  /* 0 is all */
    double presence_penalty, frequency_penalty; /* on the tokens of the reply, as OpenAI's */
    double repetition_penalty;                  /* on those of the prompt too, as transformers' */
    int repetition_window;                      /* the last tokens that repetition_penalty applies to; 0 for all */
    uint64_t seed;
    struct scored *biases; /* borrowed */
    size_t bias_count;
    const int32_t *suppressed; /* tokens that are never drawn, which may lie beyond the vocabulary; borrowed */
    size_t suppressed_count;
    int padding; /* so many of the highest ids have no text, and are never drawn */
};

struct sampler;

/* The sampling is borrowed. Its biased tokens and the prompt's are all below `vocabulary`. */
struct sampler *sampler_new(const struct sampling *sampling, int vocabulary, const int32_t *prompt, size_t count);
void sampler_free(struct sampler *sampler); /* accepts NULL */

/* The next draw, for a device to make. It stays the same, and valid, until sampler_accept() is told the result. */
struct draw sampler_plan(struct sampler *sampler);
void sampler_accept(struct sampler *sampler, int32_t token);

/* Makes that draw on the host. The logits are finite, and are left as they are. */
int32_t sampler_draw(struct sampler *sampler, const float *logits);

/* For when its token was refused: a draw with a lot of its own, as though there were only these, which ascend. */
int32_t sampler_draw_among(struct sampler *sampler, const float *logits, const int32_t *tokens, int count);
