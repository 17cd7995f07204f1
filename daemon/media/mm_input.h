/* mm_input.h: a preprocessed media file: the chunks that a tower encodes, and where its output goes in the prompt. */
#pragma once

#include "media/mm_config.h"

/* The limit on the chunks of all requests together. */
#define MM_INPUT_MAX_BYTES (UINT64_C(4) << 30)

/* What a tower encodes at once: an image, a pair of frames, or a segment of audio. */
struct mm_chunk {
    enum modality modality;
    int count, width;
    float *values;      /* [count][width]: frames of a spectrogram, or patches in the order of patch_position() */
    struct extent grid; /* the image's size in patches */
    int rows;           /* of the tower's output */
};

/* Consecutive rows of the towers' output, which are numbered through all chunks. */
struct run {
    const char *pad;
    int first, count;
};

struct mm_input {
    enum medium medium;  /* what the file's content turned out to be */
    struct buf warnings; /* sentences on what the model does not get, each after a space */
    struct mm_chunk *chunks;
    struct run *runs;
    size_t chunk_count, chunk_capacity, run_count, run_capacity;
    struct buf text; /* replaces the placeholder, and has one pad for each run */
    int rows;
    int kept;    /* how many of the rows the runs take */
    bool pruned; /* mm_input_prune() will choose the rows to keep. Until then the first runs hold them */
};

struct mm_options {
    struct mm_config mm_config; /* must support the stated medium */
    int max_rows;               /* more rows are a context_overflow */
    const atomic_bool *cancelled;
};

/* Preprocesses a file into a zeroed `ret`, which needs mm_input_done() even after a failure. Blocks. */
MUST_USE int mm_input_make(const struct mm_options *options, enum medium stated, struct str file, struct mm_input *ret,
                           struct err *err);
void mm_input_done(struct mm_input *mm_input);

void mm_chunk_drop_values(struct mm_chunk *chunk);

/* Takes the towers' output for all chunks, and moves the rows that are kept to the front. */
void mm_input_prune(struct mm_input *mm_input, float *rows, size_t width);
