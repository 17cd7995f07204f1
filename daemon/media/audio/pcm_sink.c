#include "media/audio/pcm_sink.h"

#include "media/cancel.h"

#include <inttypes.h>
#include <math.h>

/* Full scale is 1, but some files of floats keep the scale of integers. No sum of such samples overflows. */
static const float LOUDEST = 0x1p32F;

static int check_length(int64_t frames, int64_t rate, struct err *err)
{
    if (frames > rate * SOUND_MAX_SECONDS)
        return err_set(err, ERR_INVALID_REQUEST, "the sound is over %d minutes long; send it in parts",
                       SOUND_MAX_SECONDS / 60);
    return 0;
}

int track_expect(struct track *track, int64_t rate, int64_t channels, int64_t frames, struct err *err)
{
    if (rate < SOUND_MIN_RATE || rate > SOUND_MAX_RATE)
        return err_set(err, ERR_INVALID_REQUEST, "the sound's rate is %" PRId64 " Hz; resample it to between %d and %d",
                       rate, SOUND_MIN_RATE, SOUND_MAX_RATE);
    if (channels < 1 || channels > SOUND_MAX_CHANNELS)
        return err_set(err, ERR_INVALID_REQUEST, "the sound has %" PRId64 " channels; mix it to between 1 and %d",
                       channels, SOUND_MAX_CHANNELS);
    if (track->resampler && rate != track->source_rate)
        return err_set(err, ERR_INVALID_REQUEST, "the sound changes its rate midway; export it again");
    if (check_length(frames, rate, err) < 0)
        return -1;
    track->source_rate = (int)rate;
    track->channels = (int)channels;
    if (!track->resampler)
        track->resampler = resampler_new(track->source_rate, track->rate);
    return 0;
}

static int make_room(struct track *track, struct err *err)
{
    size_t needed = resampler_length(track->resampler, track->frames);
    if (needed <= track->capacity)
        return 0;
    float *samples = reallocarray(track->samples, needed + needed / 2, sizeof *samples);
    if (!samples)
        return err_set(err, ERR_OUT_OF_MEMORY, "no memory for the sound; send it in parts");
    track->samples = samples;
    track->capacity = needed + needed / 2;
    return 0;
}

int track_add(struct track *track, const float *samples, size_t frames, struct err *err)
{
    float mixed[TRACK_BLOCK];
    if (frames == 0)
        return 0;
    for (size_t i = 0; i < frames; i++) {
        float sum = 0;
        for (int c = 0; c < track->channels; c++)
            sum += *samples++;
        mixed[i] = sum / track->channels;
        if (!(fabsf(mixed[i]) <= LOUDEST))
            return err_set(err, ERR_INVALID_REQUEST,
                           "the sound has a sample that is NaN, infinite or far beyond full scale; export it again");
    }
    track->frames += frames;
    if (cancel_check(track->cancelled, err) < 0 || check_length((int64_t)track->frames, track->source_rate, err) < 0 ||
        make_room(track, err) < 0)
        return -1;
    resampler_add(track->resampler, mixed, frames, track->samples);
    return 0;
}

int track_finish(struct track *track, struct sound *ret, struct err *err)
{
    if (track->frames == 0)
        return err_set(err, ERR_INVALID_REQUEST, "the sound has no samples; check that the file plays");
    resampler_finish(track->resampler, track->samples);
    *ret = (struct sound){ TAKE(track->samples), resampler_length(track->resampler, track->frames) };
    return 0;
}

void track_done(struct track *track)
{
    resampler_free(track->resampler);
    free(track->samples);
}
