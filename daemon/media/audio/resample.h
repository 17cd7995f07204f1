/* resample.h: a stream of samples at another rate, as torchaudio's resample() has it by default. */
#pragma once

#include "proto/cc.h"

enum { RESAMPLE_BLOCK = 8192 };

struct resampler;

/* Its table has at most 15 floats for each hertz of the higher rate, and few if the two have a large common factor. */
struct resampler *resampler_new(int from, int to);
void resampler_free(struct resampler *resampler); /* accepts NULL */

/* The length of the output for `count` input samples in all. */
size_t resampler_length(const struct resampler *resampler, size_t count);

/* Takes up to RESAMPLE_BLOCK more samples. `out` is the whole result, with room for the length of all taken so far. */
void resampler_add(struct resampler *resampler, const float *samples, size_t count, float *out);

/* Writes the last few samples, which were waiting for later input. */
void resampler_finish(struct resampler *resampler, float *out);
