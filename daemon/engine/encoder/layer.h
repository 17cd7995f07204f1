/* layer.h: the inside of an encoder pass, and the table that each kind of encoder layer fills in. */
#pragma once

#include "engine/encoder/encoder_pass.h"

struct table {
    int rows, width;
};

/* The shape of a layer's output, and the memory and work that it needs. */
struct layer_plan {
    struct table out;
    bool moves;     /* the output goes to the `other` buffer, and not in place */
    int sweeps;     /* passes over the rows, beyond the first */
    size_t scratch; /* floats, for each row of a step */
    int widest;     /* the widest input to a matmul */
    uint64_t work;  /* multiply-adds for each row */
    size_t pages;   /* bytes of KV pages */
};

struct encoder_pass {
    const struct tower *tower;
    struct weights *weights;
    struct backend *backend;
    const struct mm_chunk *chunk;
    struct allocation memory;
    struct devmem *x, *other, *kept, *scratch, *workspace, *pages;

    struct table table;
    bool by_columns;
    int layer, sweep, rows_done; /* where the next step begins */
    float *halves;               /* e . e / 2 for each codebook entry e, on the host */
};

/* One step of an encoder pass, which computes some of the rows of a layer's output. */
struct encoder_step {
    struct encoder_pass *encoder;
    const struct layer *layer;
    int first, rows;
    struct devmem *x, *out; /* the step's rows in the input, if that has as many, and in the output */
    struct devmem *scratch;
};

static inline struct devmem *rows_at(struct devmem *x, int row, int width)
{
    return devmem_at(x, (size_t)row * width * sizeof(float));
}

/* Takes `floats` of scratch for each of the step's rows. Call it at most MAX_STEP_SCRATCH_PARTS times. */
struct devmem *encoder_step_scratch(struct encoder_step *step, size_t floats);
enum { MAX_STEP_SCRATCH_PARTS = 8 };

struct input encoder_step_input(const struct encoder_step *step, struct devmem *x);

/* Applies the layer's norm to the step's rows. Returns `out`. */
struct devmem *encoder_step_normalize(const struct encoder_step *step, struct devmem *out);

void encoder_step_project(const struct encoder_step *step, struct devmem *x, struct linear linear,
                          struct activation activation, struct devmem *out);

struct layer_kind_ops {
    struct layer_plan (*plan)(const struct encoder_pass *encoder, const struct layer *layer, struct table in);
    void (*run)(struct encoder_step *step); /* NULL for a layer that only changes the shape */
};

extern const struct layer_kind_ops encoder_layer_project, encoder_layer_convolve, encoder_layer_norm, encoder_layer_mlp,
    encoder_layer_attention, encoder_layer_positions, encoder_layer_append, encoder_layer_drop, encoder_layer_join,
    encoder_layer_transpose, encoder_layer_keep, encoder_layer_recall, encoder_layer_codes;
