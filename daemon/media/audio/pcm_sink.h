/* pcm_sink.h: where a decoder puts its samples. They are checked, mixed and resampled as they come, so that only the
 * result is ever held. */
#pragma once

#include "media/audio/resample.h"
#include "media/audio/waveform.h"

/* The most samples in one track_add(), over all channels. */
enum { TRACK_BLOCK = RESAMPLE_BLOCK };

struct track {
    int rate; /* that is wanted. Set these two, and zero the rest */
    const atomic_bool *cancelled;

    int source_rate, channels;
    struct resampler *resampler;
    size_t frames; /* of the source, so far */
    float *samples;
    size_t capacity;
};

/* Before any samples, and again if the channels change. `frames` is what a header promises, or 0. */
MUST_USE int track_expect(struct track *track, int64_t rate, int64_t channels, int64_t frames, struct err *err);

/* `samples` is [frames][channels]. */
MUST_USE int track_add(struct track *track, const float *samples, size_t frames, struct err *err);

MUST_USE int track_finish(struct track *track, struct sound *ret, struct err *err);
void track_done(struct track *track);

/* The decoders. The first returns TRACK_DECLINED, having added nothing, if it cannot open the file. */
enum { TRACK_DECLINED = 1 };
MUST_USE int track_of_sndfile(struct str file, struct track *track, struct err *err);
MUST_USE int track_of_mp3(struct str file, struct track *track, struct err *err);
MUST_USE int track_of_ffmpeg(struct str file, struct track *track, struct err *err);
