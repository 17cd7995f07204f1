/* video.h: a video's frames, through ffmpeg. Both calls block, unless they are cancelled. */
#pragma once

#include "media/image/image.h"

#include <stdatomic.h>

enum { VIDEO_MAX_PIXELS = 8192 * 4608, VIDEO_MAX_FRAMES = 500000, VIDEO_MAX_INDEXES = 3600 };

struct video {
    struct str file;      /* borrowed */
    struct extent extent; /* as it is shown */
    int frames;
    double rate; /* frames a second */
    bool has_sound, has_picture;
    struct orientation orientation; /* `extent` and the frames already allow for it */
    bool damaged;                   /* corrupt or cut short, so some frames may be missing */
};

/* Decodes all frames to count them, since neither headers nor packets tell how many can be shown. Even after a failure,
 * `ret` tells of a sound that came with no picture. */
MUST_USE int video_probe(struct str file, const atomic_bool *cancelled, struct video *ret, struct err *err);

/* The frame is borrowed for the call. `place` counts from 0 along the indexes. */
typedef void frame_fn(void *context, int place, const struct image *frame);

/* Hands over the frames with these indexes, which ascend strictly. */
MUST_USE int video_read(const struct video *video, const int *indexes, int count, frame_fn *take, void *context,
                        const atomic_bool *cancelled, struct err *err);
