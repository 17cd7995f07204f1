/* layer.h: the inside of a climb, and what it needs to know about a kind of layer. */
#pragma once

#include "engine/encoder/encoder_pass.h"

struct table {
    int rows, width;
};

/* What a layer makes, and takes for that. */
struct layer_plan {
    struct table out;
    bool moves;     /* its output is in the other table */
    int sweeps;     /* over the rows, beyond the first */
    size_t scratch; /* floats, for each row of a step */
    int widest;     /* input to a matrix */
    uint64_t work;  /* multiply-adds for each row */
    size_t pages;   /* bytes */
};

struct encoder_pass {
    const struct tower *tower;
    struct weights *weights;
    struct backend *backend;
    const struct mm_chunk *chunk;
    struct allocation memory;
    struct devmem *x, *other, *kept, *scratch, *spare, *pages;

    struct table table;
    bool by_columns;
    int layer, sweep, rows_done; /* that come next */
    float *halves;               /* of the squares of codebooks' entries, on the host */
};

/* Some of the rows of a layer's output. */
struct encoder_step {
    struct encoder_pass *encoder;
    const struct layer *layer;
    int first, rows;
    struct devmem *x, *out; /* those rows in the input, if it has as many, and in the output */
    struct devmem *scratch;
};

static inline struct devmem *rows_at(struct devmem *x, int row, int width)
{
    return devmem_at(x, (size_t)row * width * sizeof(float));
}

/* Takes `floats` for each of its rows, up to MAX_STEP_SCRATCH_PARTS times. */
struct devmem *encoder_step_scratch(struct encoder_step *step, size_t floats);
enum { MAX_STEP_SCRATCH_PARTS = 8 };

struct input encoder_step_input(const struct encoder_step *step, struct devmem *x);

/* The layer's norm of its rows. Returns `out`. */
struct devmem *encoder_step_normalize(const struct encoder_step *step, struct devmem *out);

void encoder_step_project(const struct encoder_step *step, struct devmem *x, struct linear linear,
                          struct activation activation, struct devmem *out);

struct layer_kind_ops {
    struct layer_plan (*plan)(const struct encoder_pass *encoder, const struct layer *layer, struct table in);
    void (*run)(struct encoder_step *step); /* NULL if it only changes the shape */
};

extern const struct layer_kind_ops encoder_layer_project, encoder_layer_convolve, encoder_layer_norm, encoder_layer_mlp,
    encoder_layer_attention, encoder_layer_positions, encoder_layer_append, encoder_layer_drop, encoder_layer_join,
    encoder_layer_transpose, encoder_layer_keep, encoder_layer_recall, encoder_layer_codes;
