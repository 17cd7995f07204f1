#include "tests/unit/media.h"

#include "media/subprocess.h"
#include "media/video/ffprobe.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

static void assert_no_children(void)
{
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    assert_int_equal(errno, ECHILD);
}

struct viewing {
    struct json_object *greys;
    const int *indexes;
    int seen;
    atomic_bool cancelled;
};

static void check_greys(void *context, int place, const struct image *frame)
{
    struct viewing *viewing = context;
    assert_int_equal(place, viewing->seen++);
    int width = frame->extent.width, height = frame->extent.height;
    float greys[4];
    for (int i = 0; i < 4; i++) {
        int x = (i % 2 * 2 + 1) * width / 4, y = (i / 2 * 2 + 1) * height / 4;
        greys[i] = frame->rgb[(y * width + x) * 3 + 1];
    }
    assert_close("grey", greys, 1, json_item(viewing->greys, viewing->indexes[place]), 3);
}

TEST(videos_are_as_a_player_shows_them)
{
    AUTO(json_object) *cases = media_expected("videos");
    json_object_object_foreach (cases, name, wanted) {
        AUTO_BUF struct buf file = media_file(name);
        struct video video;
        struct err err;
        assert_ok(video_probe(buf_str(&file), NULL, &video, &err), err);
        assert_int_equal(video.extent.width, json_integer(wanted, "width", 0));
        assert_int_equal(video.extent.height, json_integer(wanted, "height", 0));
        assert_int_equal(video.frames, json_length(json_get(wanted, "greys")));
        assert_int_equal(video.has_sound, json_flag(wanted, "sound", false));
        assert_true(fabs(video.rate - json_integer(wanted, "rate", 0)) < 1e-6);

        const int indexes[] = { 0, 2, video.frames - 2, video.frames - 1 };
        struct viewing viewing = { json_get(wanted, "greys"), indexes };
        assert_ok(video_read(&video, indexes, COUNT(indexes), check_greys, &viewing, NULL, &err), err);
        assert_int_equal(viewing.seen, COUNT(indexes));
    }
    assert_no_children();
}

/* Each frame is one pixel, whose red and green are its index. */
static struct buf counting_gif(int frames)
{
    struct buf file = { 0 };
    buf_add(&file, BYTES("GIF89a\1\0\1\0\0\0\0"));
    for (int i = 0; i < frames; i++) {
        buf_add(&file, BYTES("!\xf9\4\0\4\0\0\0,\0\0\0\0\1\0\1\0\x80"));
        buf_add(&file, (struct str){ (char[6]){ (char)(i >> 8), (char)i }, 6 });
        buf_add(&file, BYTES("\2\2\x44\1\0"));
    }
    buf_add(&file, BYTES(";"));
    return file;
}

static void check_count(void *context, int place, const struct image *frame)
{
    struct viewing *viewing = context;
    assert_int_equal(frame->rgb[0] << 8 | frame->rgb[1], viewing->indexes[place]);
    viewing->seen++;
}

/* Most of the indexes are beyond the file, so that they have all the digits that one can. */
TEST(the_most_frames_can_be_chosen_and_a_missing_one_is_noticed)
{
    enum { FRAMES = 4000 };
    AUTO_BUF struct buf file = counting_gif(FRAMES);
    const struct video video = { buf_str(&file), { 1, 1 }, VIDEO_MAX_FRAMES };
    static int indexes[VIDEO_MAX_INDEXES + 1];
    for (int i = 0; i < VIDEO_MAX_INDEXES; i++)
        indexes[i] = i < 100 ? i * 40 + i % 7 : VIDEO_MAX_FRAMES - VIDEO_MAX_INDEXES + i;
    struct viewing viewing = { .indexes = indexes };
    struct err err;
    assert_refused(video_read(&video, indexes, VIDEO_MAX_INDEXES, check_count, &viewing, NULL, &err), err,
                   ERR_INVALID_REQUEST, "ends before frame 496500");
    assert_int_equal(viewing.seen, 100);
    assert_refused(video_read(&video, indexes, VIDEO_MAX_INDEXES + 1, check_count, &viewing, NULL, &err), err,
                   ERR_INVALID_REQUEST, "at most 3600");
    assert_refused(video_read(&video, (int[]){ 3, 3 }, 2, check_count, &viewing, NULL, &err), err, ERR_INTERNAL,
                   "order");
}

static void cancel(void *context, __attribute__((unused)) int place, __attribute__((unused)) const struct image *frame)
{
    struct viewing *viewing = context;
    viewing->seen++;
    viewing->cancelled = true;
}

TEST(a_cancel_ends_the_subprocess)
{
    AUTO_BUF struct buf file = counting_gif(3);
    const struct video video = { buf_str(&file), { 512, 512 }, 3 }; /* more than a pipe holds */
    struct viewing viewing = { 0 };
    struct err err;
    assert_refused(video_read(&video, (int[]){ 0, 1, 2 }, 3, cancel, &viewing, &viewing.cancelled, &err), err,
                   ERR_CANCELLED, "cancelled");
    assert_int_equal(viewing.seen, 1);
    assert_no_children();
}

static int try_probe(const char *name, size_t limit, struct err *err)
{
    AUTO_BUF struct buf file = media_file(name);
    return video_probe((struct str){ file.at, MIN(file.size, limit) }, NULL, &(struct video){ 0 }, err);
}

TEST(what_is_no_video_is_refused)
{
    struct err err;
    assert_refused(try_probe("plain.mp4", 0, &err), err, ERR_INVALID_REQUEST, "empty");
    assert_refused(try_probe("plain.mp4", 900, &err), err, ERR_INVALID_REQUEST, "(moov atom not found)");
    assert_refused(try_probe("turn6.png", SIZE_MAX, &err), err, ERR_UNSUPPORTED, "PNG");
    assert_refused(try_probe("alac.m4a", SIZE_MAX, &err), err, ERR_INVALID_REQUEST, "send it as audio");
    assert_refused(try_probe("stretched.mkv", SIZE_MAX, &err), err, ERR_INVALID_REQUEST, "64000x16");

    AUTO_FREE char *path = realpath("tests/fixtures/media/plain.mp4", NULL);
    AUTO_FREE char *list = xformat("ffconcat version 1.0\nfile %s\n", path);
    assert_refused(video_probe(str_of(list), NULL, &(struct video){ 0 }, &err), err, ERR_UNSUPPORTED, "format");
    assert_no_children();
}

/* Runs a shell script in ffmpeg's place. */
static int run_script(const char *script, int timeout_ms, struct buf *output, struct err *err)
{
    char path[] = "/tmp/moe-ffmpeg-XXXXXX";
    int fd = mkstemp(path);
    assert_true(dprintf(fd, "#!/bin/sh\n%s\n", script) > 0);
    assert_int_equal(fchmod(fd, 0700), 0);
    close(fd);
    AUTO_CLOSE int input = subprocess_input(str_of("input"), err);
    int status = subprocess_run(&(struct command){ path, "", "", timeout_ms }, input, NULL, 1000, output, err);
    unlink(path);
    assert_no_children();
    return status;
}

TEST(a_subprocess_that_misbehaves_is_ended)
{
    AUTO_BUF struct buf output = { 0 };
    struct err err;
    assert_refused(run_script("exec sleep 100", 20, &output, &err), err, ERR_INVALID_REQUEST, "too long");
    assert_refused(run_script("exec sleep 100 >&-", 20, &output, &err), err, ERR_INVALID_REQUEST, "too long");
    assert_refused(run_script("exec yes", 0, &output, &err), err, ERR_INVALID_REQUEST, "too much");
    assert_refused(run_script("kill -KILL $$", 0, &output, &err), err, ERR_OUT_OF_MEMORY, "killed");
    assert_refused(run_script("yes '[h264 @ 0x1] bad' >&2", 0, &output, &err), err, ERR_INVALID_REQUEST, "(bad)");
    assert_refused(
        subprocess_run(&(struct command){ "moe-no-such-program", "", "" }, STDERR_FILENO, NULL, 1, &output, &err), err,
        ERR_UNSUPPORTED, "install the package ffmpeg");
}

TEST(a_subprocess_inherits_no_secret_descriptor_or_ignored_signal)
{
    AUTO_CLOSE int fd = fcntl(STDERR_FILENO, F_DUPFD, 50);
    AUTO_BUF struct buf output = { 0 };
    struct err err;
    setenv("HF_TOKEN", "secret", true);
    signal(SIGPIPE, SIG_IGN);
    assert_refused(run_script("kill -PIPE $$", 0, &output, &err), err, ERR_INVALID_REQUEST, "signal 13");
    assert_ok(run_script("cat /dev/fd/0; echo \"$HF_TOKEN\"; ls /dev/fd/", 0, &output, &err), err);
    assert_string_equal(output.at, "input\n0\n1\n2\n3\n"); /* the last is the folder that ls reads */
}

static double rate_of(double stated, const char *const *times, int count)
{
    AUTO_BUF struct buf answer = { 0 };
    for (int i = 0; i < count; i++)
        buf_format(&answer, "best_effort_timestamp_time=%s\n", times[i]);
    struct video video = { .rate = stated };
    struct err err;
    assert_ok(ffprobe_read_frames(buf_str(&answer), &video, &err), err);
    assert_int_equal(video.frames, count);
    return video.rate;
}

TEST(the_stated_rate_stands_unless_the_times_belie_it)
{
    assert_true(rate_of(30, (const char *[]){ "0", "0.033", "0.067" }, 3) == 30);
    assert_true(rate_of(1000, (const char *[]){ "0", "0.25", "1" }, 3) == 2);
    assert_true(rate_of(0, (const char *[]){ "7", "7.5", "0", "0.5", "N/A", "9000" }, 6) == 2);
    assert_true(rate_of(0, (const char *[]){ "N/A" }, 1) == 25);
    struct err err;
    assert_refused(ffprobe_read_frames(str_of(""), &(struct video){ 0 }, &err), err, ERR_INVALID_REQUEST, "no frame");
}

TEST(a_spoilt_answer_is_refused_or_within_bounds)
{
    struct str answer = str_of("{\"streams\":[{\"codec_type\":\"video\",\"width\":32768,\"height\":1100,"
                               "\"sample_aspect_ratio\":\"1:1\",\"avg_frame_rate\":\"30/1\",\"side_data_list\":["
                               "{\"displaymatrix\":\"0: 0 65536 0 1: -65536 0 0\"}]}]}best_effort_timestamp_time=1");
    uint64_t seed = 1;
    int taken = 0;
    for (int round = 0; round < 5000; round++) {
        struct str spoilt = media_spoil(answer, &seed);
        for (char *at = (char *)spoilt.at; at < spoilt.at + spoilt.size; at++)
            if (isdigit((uint8_t)*at) && random_below(&seed, 8) == 0)
                *at = (char)('0' + random_below(&seed, 10));
        struct str streams = { spoilt.at, MIN(spoilt.size, (size_t)(strrchr(answer.at, '}') + 1 - answer.at)) };
        struct video video = { 0 };
        struct err err;
        if (ffprobe_read_streams(streams, &video, &err) == 0 && ffprobe_read_frames(spoilt, &video, &err) == 0) {
            assert_in_range(video.extent.width, 1, IMAGE_MAX_SIDE);
            assert_in_range(video.extent.height, 1, IMAGE_MAX_SIDE);
            assert_in_range(video.extent.width * video.extent.height, 1, VIDEO_MAX_PIXELS);
            assert_true(video.rate > 0 && isfinite(video.rate));
            taken++;
        }
        free((char *)spoilt.at);
    }
    assert_in_range(taken, 100, 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(videos_are_as_a_player_shows_them),
        cmocka_unit_test(the_most_frames_can_be_chosen_and_a_missing_one_is_noticed),
        cmocka_unit_test(a_cancel_ends_the_subprocess),
        cmocka_unit_test(what_is_no_video_is_refused),
        cmocka_unit_test(a_subprocess_that_misbehaves_is_ended),
        cmocka_unit_test(a_subprocess_inherits_no_secret_descriptor_or_ignored_signal),
        cmocka_unit_test(the_stated_rate_stands_unless_the_times_belie_it),
        cmocka_unit_test(a_spoilt_answer_is_refused_or_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
