/* ffprobe.h: the arguments of two ffprobe runs on a video, and the parsers of their output. */
#pragma once

#include "media/video/video.h"

#define FFPROBE_STREAMS                                                                                          \
    "-of json -show_entries stream=codec_type,width,height,sample_aspect_ratio,avg_frame_rate:stream_side_data=" \
    "displaymatrix:stream_disposition=attached_pic"

/* Fills in all but `file` and `frames`. The rate is the one that is stated, or 0. */
MUST_USE int ffprobe_read_streams(struct str answer, struct video *video, struct err *err);

/* Deblocking and transforms change what a frame looks like, but not whether there is one. */
#define FFPROBE_FRAMES                                                           \
    "-select_streams V:0 -skip_loop_filter all -skip_idct all -of default=nw=1 " \
    "-show_entries frame=best_effort_timestamp_time"

/* Counts the frames, and corrects the rate if their times belie it. */
MUST_USE int ffprobe_read_frames(struct str answer, struct video *video, struct err *err);
