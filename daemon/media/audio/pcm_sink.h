/* pcm_sink.h: where a decoder puts its samples. They are checked, mixed to mono and resampled as they come, so that
 * only the result is ever held. */
#pragma once

#include "media/audio/resample.h"
#include "media/audio/waveform.h"

/* The most samples in one pcm_sink_add(), over all channels. */
enum { PCM_BLOCK = RESAMPLE_BLOCK };

struct pcm_sink {
    int rate; /* the sample rate wanted. Set this and `cancelled`, and zero the rest */
    const atomic_bool *cancelled;

    int source_rate, channels;
    struct resampler *resampler;
    size_t frames; /* taken from the source so far */
    float *samples;
    size_t capacity;
};

/* Call this before any samples, and again if the channels change. `frames` is what a header promises, or 0. */
MUST_USE int pcm_sink_begin(struct pcm_sink *sink, int64_t rate, int64_t channels, int64_t frames, struct err *err);

/* `samples` is [frames][channels]. */
MUST_USE int pcm_sink_add(struct pcm_sink *sink, const float *samples, size_t frames, struct err *err);

MUST_USE int pcm_sink_finish(struct pcm_sink *sink, struct waveform *ret, struct err *err);
void pcm_sink_done(struct pcm_sink *sink);

/* The decoders. The first returns AUDIO_UNRECOGNIZED, having added nothing, if it cannot open the file. */
enum { AUDIO_UNRECOGNIZED = 1 };
MUST_USE int decode_with_sndfile(struct str file, struct pcm_sink *sink, struct err *err);
MUST_USE int decode_mp3(struct str file, struct pcm_sink *sink, struct err *err);
MUST_USE int decode_with_ffmpeg(struct str file, struct pcm_sink *sink, struct err *err);
