#include "media/video/video.h"

#include "media/file_type.h"
#include "media/subprocess.h"
#include "media/video/ffprobe.h"
#include "proto/util/mem.h"

enum { STREAMS_BYTES = 1 << 20, FRAMES_BYTES = VIDEO_MAX_FRAMES * 64 };

int video_probe(struct str file, const atomic_bool *cancelled, struct video *ret, struct err *err)
{
    *ret = (struct video){ file };
    enum media_decoder decoder = file_type_of(file).decoder;
    if (decoder != DECODER_FFMPEG && decoder != DECODER_SNDFILE) /* Ogg may hold either */
        return file_type_refuse(file, "a video, such as MP4, WebM or Matroska", err);

    AUTO_CLOSE int input = subprocess_input(file, err);
    AUTO_BUF struct buf streams = { 0 };
    AUTO_BUF struct buf frames = { 0 };
    const struct command describe = { "ffprobe", .after = FFPROBE_STREAMS },
                         count = { "ffprobe", .after = FFPROBE_FRAMES, .logged_errors = &ret->damaged };
    if (input < 0 || subprocess_run(&describe, input, cancelled, STREAMS_BYTES, &streams, err) < 0 ||
        ffprobe_read_streams(buf_str(&streams), ret, err) < 0 ||
        subprocess_run(&count, input, cancelled, FRAMES_BYTES, &frames, err) < 0 ||
        ffprobe_read_frames(buf_str(&frames), ret, err) < 0)
        return -1;
    return 0;
}

/* An expression that finds the frame's number by halves, since ffmpeg limits the depth of one. At 30 bytes an index it
 * fits the 128 KiB that Linux allows an argument. */
static void add_search(struct buf *text, const int *indexes, int count)
{
    if (count == 1) {
        buf_format(text, "eq(n,%d)", indexes[0]);
        return;
    }
    buf_format(text, "if(lt(n,%d),", indexes[count / 2]);
    add_search(text, indexes, count / 2);
    buf_format(text, ",");
    add_search(text, indexes + count / 2, count - count / 2);
    buf_format(text, ")");
}

/* A stream may change its size midway. ffmpeg would then start its filters again, and so count from 0 again. Told not
 * to, it may run only `select` before `scale`, and so we turn the frames and not it. */
static int start_reading(const struct video *video, const int *indexes, int count, const atomic_bool *cancelled,
                         struct subprocess **ret, struct err *err)
{
    struct orientation how = video->orientation;
    struct extent shown = video->extent;
    AUTO_BUF struct buf search = { 0 };
    add_search(&search, indexes, count);
    AUTO_FREE char *after = xformat(
        "-map 0:V:0 -vf select='%s',scale=%d:%d:flags=bicubic,format=rgb24%s%s%s -fps_mode passthrough -frames:v %d "
        "-threads 1 -f rawvideo pipe:1",
        search.at, how.transpose ? shown.height : shown.width, how.transpose ? shown.width : shown.height,
        how.transpose ? ",transpose=cclock_flip" : "", how.mirror ? ",hflip" : "", how.flip ? ",vflip" : "", count);
    const struct command command = { "ffmpeg", "-nostdin -noautorotate -reinit_filter 0", after };
    AUTO_CLOSE int input = subprocess_input(video->file, err);
    return input < 0 ? -1 : subprocess_start(&command, input, cancelled, ret, err);
}

static int check_indexes(const struct video *video, const int *indexes, int count, struct err *err)
{
    if (count > VIDEO_MAX_INDEXES)
        return err_set(err, ERR_INVALID_REQUEST, "%d frames of a video are wanted; ask for at most %d", count,
                       VIDEO_MAX_INDEXES);
    for (int i = 0; i < count; i++)
        if (indexes[i] <= (i ? indexes[i - 1] : -1) || indexes[i] >= video->frames)
            return err_set(err, ERR_INTERNAL, "frame %d is out of order, or not in the video", indexes[i]);
    return 0;
}

int video_read(const struct video *video, const int *indexes, int count, frame_fn *take, void *context,
               const atomic_bool *cancelled, struct err *err)
{
    if (count <= 0)
        return 0;
    AUTO(subprocess) *subprocess = NULL;
    if (check_indexes(video, indexes, count, err) < 0 ||
        start_reading(video, indexes, count, cancelled, &subprocess, err) < 0)
        return -1;
    ssize_t bytes = (ssize_t)video->extent.width * video->extent.height * 3;
    AUTO_FREE uint8_t *rgb = malloc(bytes);
    if (!rgb)
        return err_set(err, ERR_OUT_OF_MEMORY, "no memory for a frame of the video; scale it down");
    for (int place = 0; place < count; place++) {
        ssize_t size = subprocess_read(subprocess, rgb, bytes, err);
        if (size < 0)
            return -1;
        if (size < bytes)
            return err_set(err, ERR_INVALID_REQUEST, "the video ends before frame %d of its %d; export it again",
                           indexes[place], video->frames);
        take(context, place, &(struct image){ video->extent, rgb });
    }
    return 0;
}
