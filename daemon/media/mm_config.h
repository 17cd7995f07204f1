/* mm_config.h: how a model wants pictures, video and sound to be cut up, and written into its prompt. Its family fills
 * these in. */
#pragma once

#include "media/audio/waveform.h"
#include "media/video/video.h"

enum modality { MODALITY_VISION, MODALITY_AUDIO, MODALITY_COUNT };

/* A square of so many patches a side becomes one row of the prompt. */
enum { MERGE_SIZE = 2, MERGED_PATCHES = MERGE_SIZE * MERGE_SIZE };

/* The column and row of a patch, where they are listed unit by unit. */
static inline struct extent patch_position(struct extent grid, int index, bool by_columns)
{
    int unit = index / MERGED_PATCHES, line = (by_columns ? grid.height : grid.width) / MERGE_SIZE;
    int across = by_columns ? unit / line : unit % line, down = by_columns ? unit % line : unit / line;
    return (struct extent){ MERGE_SIZE * across + index % MERGE_SIZE,
                            MERGE_SIZE * down + index / MERGE_SIZE % MERGE_SIZE };
}

/* Of one picture, and of all the frames that are taken from one video. */
enum { VISION_MAX_PATCHES = 1 << 17, VISION_MAX_FRAMES = 3600, VISION_MAX_VIDEO_PIXELS = 1 << 26 };

/* The template writes a `placeholder`. That becomes runs of rows, each `open`, a `pad` for each row, and `close`. */
struct markers {
    const char *placeholder, *open, *pad, *close;
};

/* Frames go through a tower in pairs. */
struct vision_config {
    int patch;           /* pixels a side */
    bool repeats_images; /* a picture is two equal frames */
    bool channel_first;  /* a patch is [channel][frame][y][x], and not [frame][channel][y][x] */
    float mean[3], deviation[3];
    enum filter filter;
    struct markers image, video;
    const char *video_open, *video_close;

    /* For the functions below: areas in patches, and the frames to take. */
    struct area {
        double min, max;
    } image_area, frame_area;
    double video_area, frame_rate;
    int min_frames, max_frames;

    /* The size in patches for a picture, or for each of so many frames: whole units, or nothing if it is too narrow. */
    struct extent (*fit)(const struct vision_config *vision, struct extent pixels, int frames);

    /* Lists the frames to take, which ascend strictly, and returns how many. */
    int (*sample)(const struct vision_config *vision, const struct video *video, int *indexes);

    /* What goes before the pair that starts at `first`, of `count` that were taken. */
    void (*label)(struct buf *text, const struct video *video, const int *indexes, int first, int count);

    double pruning; /* the part of a video's rows that is dropped, as most like those of the pair before */
};

struct audio_config {
    struct mel mel;
    int segment;        /* frames that go through the tower at once: a multiple of the next */
    int frames_per_row; /* of the prompt */
    struct markers markers;
};

/* NULL for a sense that it lacks. */
struct mm_config {
    const struct vision_config *vision;
    const struct audio_config *audio;
};

/* NULL if it cannot take that medium. */
static inline const struct markers *mm_config_markers(const struct mm_config *mm_config, enum medium medium)
{
    if (medium == MEDIUM_SOUND)
        return mm_config->audio ? &mm_config->audio->markers : NULL;
    return !mm_config->vision ? NULL : medium == MEDIUM_IMAGE ? &mm_config->vision->image : &mm_config->vision->video;
}
