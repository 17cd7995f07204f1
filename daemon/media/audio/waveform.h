/* waveform.h: a sound file or a video's track as samples, and those as a spectrogram. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>

enum { AUDIO_MAX_SECONDS = 3600, AUDIO_MAX_CHANNELS = 32, AUDIO_MIN_RATE = 1000, AUDIO_MAX_RATE = 384000 };

enum { MEL_MAX_FFT = 8192 };

struct waveform {
    float *samples; /* the mean of the channels */
    size_t count;
};

/* Decodes at `rate` samples a second, which like the file's rate must be within the limits. There is at least one
 * sample, and all are finite. Free `samples`. Blocks, unless it is cancelled. */
MUST_USE int waveform_decode(struct str file, int rate, const atomic_bool *cancelled, struct waveform *ret,
                             struct err *err);

/* A log-mel spectrogram: magnitudes in triangular bands on HTK's mel scale, in centred Hann windows. */
struct mel {
    int rate, fft, window, hop, bands; /* all positive, and window <= fft <= MEL_MAX_FFT */
    double lowest, highest;            /* Hz */
};

static inline int mel_frames(const struct mel *mel, const struct waveform *waveform)
{
    return (int)(waveform->count / mel->hop) + 1;
}

/* Fills `out`, [count][bands], with the frames from `first`. The sound must be longer than fft / 2. */
void mel_spectrogram(const struct mel *mel, const struct waveform *waveform, int first, int count, float *out);
