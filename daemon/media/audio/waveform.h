/* waveform.h: a sound file or a video's track as samples, and those as a spectrogram. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>

enum { SOUND_MAX_SECONDS = 3600, SOUND_MAX_CHANNELS = 32, SOUND_MIN_RATE = 1000, SOUND_MAX_RATE = 384000 };

enum { MEL_MAX_FFT = 8192 };

struct sound {
    float *samples; /* the mean of the channels */
    size_t count;
};

/* At `rate` samples a second, which like the file's must be within the limits. There is at least one sample, and all
 * are finite. Free `samples`. Blocks, unless it is cancelled. */
MUST_USE int sound_decode(struct str file, int rate, const atomic_bool *cancelled, struct sound *ret, struct err *err);

/* The logarithms of magnitudes in triangular bands on HTK's mel scale, in centred Hann windows. */
struct mel {
    int rate, fft, window, hop, bands; /* all positive, and window <= fft <= MEL_MAX_FFT */
    double lowest, highest;            /* Hz */
};

static inline int mel_frames(const struct mel *mel, const struct sound *sound)
{
    return (int)(sound->count / mel->hop) + 1;
}

/* Fills `out`, [count][bands], with the frames from `first`. The sound must be longer than fft / 2. */
void mel_measure(const struct mel *mel, const struct sound *sound, int first, int count, float *out);
