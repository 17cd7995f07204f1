#include "media/video/ffprobe.h"

#include "base/json.h"

#include <math.h>
#include <stdio.h>

/* A longer step in time, like one backwards, is where two recordings were joined. */
enum { LONGEST_STEP_SECONDS = 600, FALLBACK_RATE = 25 };

/* Of "30000/1001" or "4:3"; 0 unless it is positive. */
static double ratio_of(const char *text)
{
    char *rest;
    double above = (double)strtol(text, &rest, 10), below = *rest ? (double)strtol(rest + 1, NULL, 10) : 0;
    return above > 0 && below > 0 ? above / below : 0;
}

/* The matrix takes (x, y) to (ax + cy, bx + dy), and is printed with a label before each row. An odd angle is taken for
 * the nearest right one. */
static struct orientation orientation_of(struct json_object *stream)
{
    struct json_object *notes = json_get(stream, "side_data_list");
    for (size_t i = 0; i < json_length(notes); i++) {
        const char *matrix = json_text(json_item(notes, i), "displaymatrix", "");
        double a, b, c, d;
        if (sscanf(matrix, "%*s %lf %lf %*s %*s %lf %lf", &a, &b, &c, &d) == 4)
            return fabs(b) > fabs(a) ? (struct orientation){ true, c < 0, b < 0 }
                                     : (struct orientation){ false, a < 0, d < 0 };
    }
    return (struct orientation){ 0 };
}

static int read_image_stream(struct json_object *stream, struct video *video, struct err *err)
{
    double width = (double)json_integer(stream, "width", 0), height = (double)json_integer(stream, "height", 0);
    if (width < 1 || height < 1)
        return err_set(err, ERR_INVALID_REQUEST,
                       "ffprobe cannot tell the size of the video's frames; check that it plays and is at most 8K");
    double aspect = ratio_of(json_text(stream, "sample_aspect_ratio", ""));
    if (aspect > 0 && fabs(aspect - 1) > 0.01) /* less is only what an earlier scaling rounded off */
        width = fmax(round(width * aspect), 1);
    if (width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE || width * height > VIDEO_MAX_PIXELS)
        return err_set(
            err, ERR_INVALID_REQUEST,
            "the video has %.0fx%.0f pixels, and the limits are %d a side and %d million in all; scale it down", width,
            height, IMAGE_MAX_SIDE, VIDEO_MAX_PIXELS / 1000000);
    video->orientation = orientation_of(stream);
    video->extent = video->orientation.transpose ? (struct extent){ (int)height, (int)width }
                                                 : (struct extent){ (int)width, (int)height };
    video->rate = ratio_of(json_text(stream, "avg_frame_rate", ""));
    return 0;
}

int ffprobe_read_streams(struct str answer, struct video *video, struct err *err)
{
    AUTO(json_object) *tree = NULL;
    if (json_parse(answer, &tree, err) < 0)
        return err_set(err, ERR_INVALID_REQUEST, "ffprobe's answer is not JSON; check that the file plays");
    struct json_object *streams = json_get(tree, "streams"), *chosen = NULL;
    for (size_t i = 0; i < json_length(streams); i++) {
        struct json_object *stream = json_item(streams, i);
        const char *type = json_text(stream, "codec_type", "");
        video->has_sound |= strcmp(type, "audio") == 0;
        if (!chosen && strcmp(type, "video") == 0 && !json_integer(json_get(stream, "disposition"), "attached_pic", 0))
            chosen = stream;
    }
    if (!chosen)
        return err_set(err, ERR_INVALID_REQUEST, "the file has no video track; %s",
                       video->has_sound ? "send it as audio" : "check that it plays");
    video->has_picture = true;
    return read_image_stream(chosen, video, err);
}

/* Moves past the next frame's line, if there is one. Its time may be NaN. */
static bool next_frame(struct str *rest, double *time)
{
    static const char KEY[] = "best_effort_timestamp_time=";
    const char *end = rest->at + rest->size, *at = memmem(rest->at, rest->size, KEY, strlen(KEY));
    if (!at)
        return false;
    at += strlen(KEY);
    char text[32] = { 0 }, *after;
    memcpy(text, at, MIN(end - at, (ssize_t)sizeof text - 1));
    double value = strtod(text, &after);
    *time = after > text ? value : NAN;
    *rest = (struct str){ at, end - at };
    return true;
}

int ffprobe_read_frames(struct str answer, struct video *video, struct err *err)
{
    int frames = 0, steps = 0;
    double seconds = 0, time, previous = NAN;
    for (; next_frame(&answer, &time); previous = time) {
        if (++frames > VIDEO_MAX_FRAMES)
            return err_set(err, ERR_INVALID_REQUEST, "the video has over %d frames; shorten it", VIDEO_MAX_FRAMES);
        if (time - previous >= 1e-6 && time - previous <= LONGEST_STEP_SECONDS) {
            seconds += time - previous;
            steps++;
        }
    }
    if (frames == 0)
        return err_set(err, ERR_INVALID_REQUEST,
                       "ffmpeg can decode no frame of the video; check that it plays, or convert it to H.264");
    video->frames = frames;

    /* The stated rate is exact where times are rounded, so it stands unless it is out by over a frame in the end. But
     * browsers state none, and recorders of screens state one that they do not keep. */
    if (steps > 0 && (video->rate == 0 || fabs(seconds * video->rate - steps) > 1))
        video->rate = steps / seconds;
    if (video->rate == 0)
        video->rate = FALLBACK_RATE;
    return 0;
}
