#include "tests/unit/media.h"

#include "media/audio/pcm_sink.h"

#include <math.h>
#include <stdio.h>

enum { RATE = 24000 };

static int try_decode(struct str file, const atomic_bool *cancelled, struct err *err)
{
    struct waveform sound = { 0 };
    int status = waveform_decode(file, RATE, cancelled, &sound, err);
    free(sound.samples);
    return status;
}

/* A WAV of floats. */
static struct buf wav_of(uint32_t rate, uint16_t channels, const float *samples, uint32_t count)
{
    const struct {
        char riff[4];
        uint32_t riff_bytes;
        char format[8];
        uint32_t format_bytes;
        uint16_t tag, channels;
        uint32_t rate, bytes_a_second;
        uint16_t frame_bytes, bits;
        char data[4];
        uint32_t data_bytes;
    } header = { "RIFF", 36 + 4 * count,      "WAVEfmt ",   16, 3,      channels,
                 rate,   rate * channels * 4, channels * 4, 32, "data", 4 * count };
    struct buf file = { 0 };
    buf_add(&file, (struct str){ (const char *)&header, sizeof header });
    buf_add(&file, (struct str){ (const char *)samples, count * sizeof *samples });
    return file;
}

static int try_wav(uint32_t rate, uint16_t channels, float first, uint32_t count, struct err *err)
{
    AUTO_FREE float *samples = xcalloc(count, sizeof *samples);
    samples[0] = first;
    AUTO_BUF struct buf file = wav_of(rate, channels, samples, count);
    return try_decode(buf_str(&file), NULL, err);
}

/* The tests that follow it have no ffmpeg. */
static int hide_ffmpeg(__attribute__((unused)) void **state)
{
    return setenv("PATH", "/nonexistent", true);
}

TEST(sounds_are_as_torchaudio_resamples_them)
{
    AUTO(json_object) *cases = media_expected("sounds");
    json_object_object_foreach (cases, name, wanted) {
        AUTO_BUF struct buf file = media_file(name);
        struct waveform sound;
        struct err err;
        assert_ok(waveform_decode(buf_str(&file), RATE, NULL, &sound, &err), err);
        assert_int_equal(sound.count, json_integer(wanted, "count", 0));
        assert_close(name, sound.samples, 7, json_get(wanted, "samples"), 1e-5);
        free(sound.samples);
    }
}

TEST(a_video_gives_its_track_if_it_has_one)
{
    AUTO_BUF struct buf loud = media_file("plain.mp4");
    AUTO_BUF struct buf mute = media_file("edited.mp4");
    struct err err;
    assert_ok(try_decode(buf_str(&loud), NULL, &err), err);
    assert_refused(try_decode(buf_str(&mute), NULL, &err), err, ERR_INVALID_REQUEST, "no track");
}

TEST(only_some_formats_need_ffmpeg)
{
    AUTO(json_object) *cases = media_expected("sounds");
    json_object_object_foreach (cases, name, wanted) {
        (void)wanted;
        AUTO_BUF struct buf file = media_file(name);
        struct err err;
        if (ends_with(name, ".m4a") || ends_with(name, ".webm"))
            assert_refused(try_decode(buf_str(&file), NULL, &err), err, ERR_UNSUPPORTED, "install the package ffmpeg");
        else
            assert_ok(try_decode(buf_str(&file), NULL, &err), err);
    }
}

TEST(a_tone_keeps_its_shape_at_any_rate)
{
    static const uint32_t rates[] = { AUDIO_MIN_RATE, 11025, 23999, 44101, AUDIO_MAX_RATE };
    for (size_t i = 0; i < COUNT(rates); i++) {
        AUTO_FREE float *samples = xcalloc(rates[i], sizeof *samples);
        for (uint32_t at = 0; at < rates[i]; at++)
            samples[at] = (float)sin(2 * M_PI * 100 * at / rates[i]);
        AUTO_BUF struct buf file = wav_of(rates[i], 1, samples, rates[i]);
        struct waveform sound;
        struct err err;
        assert_ok(waveform_decode(buf_str(&file), RATE, NULL, &sound, &err), err);
        assert_int_equal(sound.count, RATE);
        for (int at = 200; at < RATE - 200; at++)
            assert_true(fabs(sound.samples[at] - sin(2 * M_PI * 100 * at / RATE)) < 2e-3);
        free(sound.samples);
    }
}

TEST(what_is_out_of_bounds_is_refused)
{
    struct err err;
    assert_ok(try_wav(RATE, AUDIO_MAX_CHANNELS, 32767, AUDIO_MAX_CHANNELS, &err), err);
    assert_refused(try_wav(RATE, AUDIO_MAX_CHANNELS + 1, 0, 99, &err), err, ERR_INVALID_REQUEST, "33 channels");
    assert_refused(try_wav(AUDIO_MIN_RATE - 1, 1, 0, 9, &err), err, ERR_INVALID_REQUEST, "999 Hz");
    assert_refused(try_wav(AUDIO_MAX_RATE + 1, 1, 0, 9, &err), err, ERR_INVALID_REQUEST, "384001 Hz");
    assert_refused(try_wav(RATE, 1, NAN, 9, &err), err, ERR_INVALID_REQUEST, "NaN");
    assert_refused(try_wav(RATE, 2, -INFINITY, 8, &err), err, ERR_INVALID_REQUEST, "infinite");
    assert_refused(try_wav(RATE, 1, 0, 0, &err), err, ERR_INVALID_REQUEST, "no samples");
    assert_refused(try_decode((struct str){ 0 }, NULL, &err), err, ERR_INVALID_REQUEST, "empty");
    assert_refused(try_decode(str_of("<html>"), NULL, &err), err, ERR_UNSUPPORTED, "HTML page");
}

TEST(the_length_is_bounded_by_the_header_and_without_it)
{
    AUTO_BUF struct buf file = media_file("long.flac");
    struct err err;
    assert_refused(try_decode((struct str){ file.at, file.size - 500 }, NULL, &err), err, ERR_INVALID_REQUEST,
                   "cut short");
    file.at[22] = 0x7f; /* of the count of samples */
    assert_refused(try_decode(buf_str(&file), NULL, &err), err, ERR_INVALID_REQUEST, "over 60 minutes");

    static const float second[AUDIO_MIN_RATE];
    struct pcm_sink track = { AUDIO_MIN_RATE };
    assert_ok(pcm_sink_begin(&track, AUDIO_MIN_RATE, 1, 0, &err), err);
    for (int i = 0; i < AUDIO_MAX_SECONDS; i++)
        assert_ok(pcm_sink_add(&track, second, COUNT(second), &err), err);
    assert_refused(pcm_sink_add(&track, second, 1, &err), err, ERR_INVALID_REQUEST, "over 60 minutes");
    pcm_sink_done(&track);
}

TEST(each_decoder_can_be_cancelled)
{
    static const char *const names[] = { "stereo.wav", "tagged.mp3", "alac.m4a" };
    atomic_bool cancelled = true;
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_BUF struct buf file = media_file(names[i]);
        struct err err;
        assert_refused(try_decode(buf_str(&file), &cancelled, &err), err, ERR_CANCELLED, "cancelled");
    }
}

/* Not Vorbis: libsndfile 1.2.0 leaks 6 kB each time that it refuses its headers. */
static void decode_spoilt_files(void)
{
    static const char *const names[] = { "same.wav", "odd.aiff", "long.flac", "tagged.mp3" };
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_BUF struct buf file = media_file(names[i]);
        for (int round = 0; round < 25; round++) {
            struct str spoilt = media_spoil(buf_str(&file), &seed);
            struct err err;
            if (try_decode(spoilt, NULL, &err) < 0 && err.code != ERR_INVALID_REQUEST && err.code != ERR_UNSUPPORTED)
                puts(err.msg);
            free((char *)spoilt.at);
        }
    }
}

TEST(spoilt_files_are_decoded_or_refused_in_silence)
{
    assert_silent(decode_spoilt_files);
}

TEST(spectrograms_are_as_torchaudio_has_them)
{
    AUTO(json_object) *cases = media_expected("mels");
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *wanted = json_item(cases, i);
        const struct mel mel = {
            json_integer(wanted, "rate", 0),    json_integer(wanted, "fft", 0),   json_integer(wanted, "window", 0),
            json_integer(wanted, "hop", 0),     json_integer(wanted, "bands", 0), json_integer(wanted, "lowest", 0),
            json_integer(wanted, "highest", 0),
        };
        size_t count = json_integer(wanted, "count", 0);
        AUTO_FREE float *samples = xcalloc(count, sizeof *samples);
        for (int at = 0; at < (int)count * 2 / 3; at++)
            samples[at] = (at * at % 251 - 125) / 128.0F;
        const struct waveform sound = { samples, count };
        int frames = mel_frames(&mel, &sound);
        assert_int_equal(frames * mel.bands, json_length(json_get(wanted, "values")));
        AUTO_FREE float *out = xcalloc(frames * mel.bands, sizeof *out);
        mel_spectrogram(&mel, &sound, 0, 2, out);
        mel_spectrogram(&mel, &sound, 2, frames - 2, out + 2 * mel.bands);
        assert_close("mel", out, 1, json_get(wanted, "values"), 5e-4); /* torchaudio draws its triangles in F32 */
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sounds_are_as_torchaudio_resamples_them),
        cmocka_unit_test(a_video_gives_its_track_if_it_has_one),
        cmocka_unit_test_setup(only_some_formats_need_ffmpeg, hide_ffmpeg),
        cmocka_unit_test(a_tone_keeps_its_shape_at_any_rate),
        cmocka_unit_test(what_is_out_of_bounds_is_refused),
        cmocka_unit_test(the_length_is_bounded_by_the_header_and_without_it),
        cmocka_unit_test(each_decoder_can_be_cancelled),
        cmocka_unit_test(spoilt_files_are_decoded_or_refused_in_silence),
        cmocka_unit_test(spectrograms_are_as_torchaudio_has_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
