/* mm_config.h: a model's multimodal preprocessor: how images, video and audio are cut up and written into its
 * prompt. */
#pragma once

#include "media/audio/waveform.h"
#include "media/video/video.h"

enum modality { MODALITY_VISION, MODALITY_AUDIO, MODALITY_COUNT };

/* A square of MERGE_SIZE patches a side is merged into one token of the prompt. */
enum { MERGE_SIZE = 2, MERGED_PATCHES = MERGE_SIZE * MERGE_SIZE };

/* The column and row of a patch in the grid, where patches are listed one merged square after another. */
static inline struct extent patch_position(struct extent grid, int index, bool by_columns)
{
    int unit = index / MERGED_PATCHES, line = (by_columns ? grid.height : grid.width) / MERGE_SIZE;
    int across = by_columns ? unit / line : unit % line, down = by_columns ? unit % line : unit / line;
    return (struct extent){ MERGE_SIZE * across + index % MERGE_SIZE,
                            MERGE_SIZE * down + index / MERGE_SIZE % MERGE_SIZE };
}

/* Limits on one image, and on all the frames that are taken from one video. */
enum { VISION_MAX_PATCHES = 1 << 17, VISION_MAX_FRAMES = 3600, VISION_MAX_VIDEO_PIXELS = 1 << 26 };

/* The chat template writes `placeholder`. It is replaced by runs of tokens: `open`, a `pad` for each row, and
 * `close`. */
struct markers {
    const char *placeholder, *open, *pad, *close;
};

/* Frames go through a tower in pairs. */
struct vision_config {
    int patch;           /* the side of a patch, in pixels */
    bool repeats_images; /* an image is given as two equal frames */
    bool channel_first;  /* a patch is [channel][frame][y][x], and not [frame][channel][y][x] */
    float mean[3], deviation[3];
    enum filter filter;
    struct markers image, video;
    const char *video_open, *video_close;

    /* Settings for fit() and sample(): areas in patches, and how many frames to take. */
    struct area {
        double min, max;
    } image_area, frame_area;
    double video_area, frame_rate;
    int min_frames, max_frames;

    /* The grid of patches for an image, or for each of so many frames: whole merged squares, or 0 if it is too
     * narrow. */
    struct extent (*fit)(const struct vision_config *vision, struct extent pixels, int frames);

    /* Lists the frames to take, which ascend strictly, and returns how many. */
    int (*sample)(const struct vision_config *vision, const struct video *video, int *indexes);

    /* Writes the text before the pair of frames that starts at `first`, of `count` that were taken. */
    void (*label)(struct buf *text, const struct video *video, const int *indexes, int first, int count);

    double pruning; /* the fraction of a video's tokens that is dropped, as most like those of the pair before */
};

struct audio_config {
    struct mel mel;
    int segment;        /* frames that go through the tower at once: a multiple of `frames_per_row` */
    int frames_per_row; /* spectrogram frames for each token of the prompt */
    struct markers markers;
};

/* A member is NULL if the model lacks that modality. */
struct mm_config {
    const struct vision_config *vision;
    const struct audio_config *audio;
};

/* Returns NULL if the model cannot take that medium. */
static inline const struct markers *mm_config_markers(const struct mm_config *mm_config, enum medium medium)
{
    if (medium == MEDIUM_SOUND)
        return mm_config->audio ? &mm_config->audio->markers : NULL;
    return !mm_config->vision ? NULL : medium == MEDIUM_IMAGE ? &mm_config->vision->image : &mm_config->vision->video;
}
