#include "media/audio/pcm_sink.h"

#include "media/cancel.h"

#include <inttypes.h>
#include <math.h>

/* Full scale is 1, but some files of floats keep the scale of integers. No sum of such samples overflows. */
static const float LOUDEST = 0x1p32F;

static int check_length(int64_t frames, int64_t rate, struct err *err)
{
    if (frames > rate * AUDIO_MAX_SECONDS)
        return err_set(err, ERR_INVALID_REQUEST, "the sound is over %d minutes long; send it in parts",
                       AUDIO_MAX_SECONDS / 60);
    return 0;
}

int pcm_sink_begin(struct pcm_sink *sink, int64_t rate, int64_t channels, int64_t frames, struct err *err)
{
    if (rate < AUDIO_MIN_RATE || rate > AUDIO_MAX_RATE)
        return err_set(err, ERR_INVALID_REQUEST, "the sound's rate is %" PRId64 " Hz; resample it to between %d and %d",
                       rate, AUDIO_MIN_RATE, AUDIO_MAX_RATE);
    if (channels < 1 || channels > AUDIO_MAX_CHANNELS)
        return err_set(err, ERR_INVALID_REQUEST, "the sound has %" PRId64 " channels; mix it to between 1 and %d",
                       channels, AUDIO_MAX_CHANNELS);
    if (sink->resampler && rate != sink->source_rate)
        return err_set(err, ERR_INVALID_REQUEST, "the sound changes its rate midway; export it again");
    if (check_length(frames, rate, err) < 0)
        return -1;
    sink->source_rate = (int)rate;
    sink->channels = (int)channels;
    if (!sink->resampler)
        sink->resampler = resampler_new(sink->source_rate, sink->rate);
    return 0;
}

static int make_room(struct pcm_sink *sink, struct err *err)
{
    size_t needed = resampler_length(sink->resampler, sink->frames);
    if (needed <= sink->capacity)
        return 0;
    float *samples = reallocarray(sink->samples, needed + needed / 2, sizeof *samples);
    if (!samples)
        return err_set(err, ERR_OUT_OF_MEMORY, "no memory for the sound; send it in parts");
    sink->samples = samples;
    sink->capacity = needed + needed / 2;
    return 0;
}

int pcm_sink_add(struct pcm_sink *sink, const float *samples, size_t frames, struct err *err)
{
    float mixed[PCM_BLOCK];
    if (frames == 0)
        return 0;
    for (size_t i = 0; i < frames; i++) {
        float sum = 0;
        for (int c = 0; c < sink->channels; c++)
            sum += *samples++;
        mixed[i] = sum / sink->channels;
        if (!(fabsf(mixed[i]) <= LOUDEST))
            return err_set(err, ERR_INVALID_REQUEST,
                           "the sound has a sample that is NaN, infinite or far beyond full scale; export it again");
    }
    sink->frames += frames;
    if (cancel_check(sink->cancelled, err) < 0 || check_length((int64_t)sink->frames, sink->source_rate, err) < 0 ||
        make_room(sink, err) < 0)
        return -1;
    resampler_add(sink->resampler, mixed, frames, sink->samples);
    return 0;
}

int pcm_sink_finish(struct pcm_sink *sink, struct waveform *ret, struct err *err)
{
    if (sink->frames == 0)
        return err_set(err, ERR_INVALID_REQUEST, "the sound has no samples; check that the file plays");
    resampler_finish(sink->resampler, sink->samples);
    *ret = (struct waveform){ TAKE(sink->samples), resampler_length(sink->resampler, sink->frames) };
    return 0;
}

void pcm_sink_done(struct pcm_sink *sink)
{
    resampler_free(sink->resampler);
    free(sink->samples);
}
