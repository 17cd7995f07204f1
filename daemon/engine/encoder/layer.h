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

struct climb {
    const struct tower *tower;
    struct weights *weights;
    struct backend *backend;
    const struct sheet *sheet;
    struct allocation memory;
    struct devmem *x, *other, *kept, *scratch, *spare, *pages;

    struct table table;
    bool by_columns;
    int layer, sweep, rows_done; /* that come next */
    float *halves;               /* of the squares of codebooks' entries, on the host */
};

/* Some of the rows of a layer's output. */
struct rung {
    struct climb *climb;
    const struct layer *layer;
    int first, rows;
    struct devmem *x, *out; /* those rows in the input, if it has as many, and in the output */
    struct devmem *scratch;
};

static inline struct devmem *rows_at(struct devmem *x, int row, int width)
{
    return devmem_at(x, (size_t)row * width * sizeof(float));
}

/* Takes `floats` for each of its rows, up to MAX_RUNG_PARTS times. */
struct devmem *rung_scratch(struct rung *rung, size_t floats);
enum { MAX_RUNG_PARTS = 8 };

struct input rung_input(const struct rung *rung, struct devmem *x);

/* The layer's norm of its rows. Returns `out`. */
struct devmem *rung_normalize(const struct rung *rung, struct devmem *out);

void rung_project(const struct rung *rung, struct devmem *x, struct linear linear, struct activation activation,
                  struct devmem *out);

struct layer_kind_ops {
    struct layer_plan (*plan)(const struct climb *climb, const struct layer *layer, struct table in);
    void (*run)(struct rung *rung); /* NULL if it only changes the shape */
};

extern const struct layer_kind_ops layer_project, layer_convolve, layer_norm, layer_mlp, layer_attention, layer_places,
    layer_append, layer_drop, layer_join, layer_transpose, layer_keep, layer_recall, layer_codes;
