/* mm_input.h: a file as a model's towers take it, and the place of their output in its prompt. */
#pragma once

#include "media/mm_config.h"

/* The most that the sheets of all requests take at once. */
#define MM_INPUT_MAX_BYTES (UINT64_C(4) << 30)

/* What goes through a tower at once: a picture, a pair of frames, or a segment of sound. */
struct mm_chunk {
    enum modality modality;
    int count, width;
    float *values;      /* [count][width]: frames of a spectrogram, or patches, unit by unit in rows */
    struct extent grid; /* of those */
    int rows;           /* that come out */
};

/* Some of the output of the sheets, whose rows are numbered through. */
struct run {
    const char *pad;
    int first, count;
};

struct mm_input {
    enum medium medium;  /* that the file turned out to be */
    struct buf warnings; /* sentences on what the model does not get, each after a space */
    struct mm_chunk *chunks;
    struct run *runs;
    size_t chunk_count, chunk_capacity, run_count, run_capacity;
    struct buf text; /* for its placeholder, with one pad for each run */
    int rows;
    int kept;    /* of those, in runs */
    bool pruned; /* the rows themselves will choose those. Until then the first runs have them */
};

struct mm_options {
    struct mm_config mm_config; /* with the one that the stated medium needs */
    int max_rows;               /* more is a context_overflow */
    const atomic_bool *cancelled;
};

/* Fills a zeroed one, to be ended even after a failure. Blocks. */
MUST_USE int mm_input_make(const struct mm_options *options, enum medium stated, struct str file, struct mm_input *ret,
                           struct err *err);
void mm_input_done(struct mm_input *mm_input);

void mm_chunk_drop_values(struct mm_chunk *chunk);

/* Takes the output of all its sheets, and moves the rows that are kept to the front. */
void mm_input_prune(struct mm_input *mm_input, float *rows, size_t width);
