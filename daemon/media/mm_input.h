/* mm_input.h: a file as a model's towers take it, and the place of their output in its prompt. */
#pragma once

#include "media/mm_config.h"

/* The most that the sheets of all requests take at once. */
#define STIMULUS_MAX_BYTES (UINT64_C(4) << 30)

/* What goes through a tower at once: a picture, a pair of frames, or a segment of sound. */
struct sheet {
    enum sense sense;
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

struct stimulus {
    enum medium medium; /* that the file turned out to be */
    struct buf remarks; /* sentences on what the model does not get, each after a space */
    struct sheet *sheets;
    struct run *runs;
    size_t sheet_count, sheet_capacity, run_count, run_capacity;
    struct buf text; /* for its placeholder, with one pad for each run */
    int rows;
    int kept;    /* of those, in runs */
    bool pruned; /* the rows themselves will choose those. Until then the first runs have them */
};

struct intake {
    struct senses senses; /* with the one that the stated medium needs */
    int most_rows;        /* more is a context_overflow */
    const atomic_bool *cancelled;
};

/* Fills a zeroed one, to be ended even after a failure. Blocks. */
MUST_USE int stimulus_make(const struct intake *intake, enum medium stated, struct str file, struct stimulus *ret,
                           struct err *err);
void stimulus_done(struct stimulus *stimulus);

void sheet_drop_values(struct sheet *sheet);

/* Takes the output of all its sheets, and moves the rows that are kept to the front. */
void stimulus_prune(struct stimulus *stimulus, float *rows, size_t width);
