/* tower.h: a vision or audio encoder as data: layers, each of which takes a table of rows to another. And all that a
 * model perceives. Immutable once described. */
#pragma once

#include "media/mm_config.h"
#include "models/model.h"

/* With a bias it is a LayerNorm. */
struct tower_norm {
    struct rms_norm rms;
    weight_id bias;
};

enum layer_kind {
    LAYER_LINEAR,    /* down(activation(up x)), or the first two alone */
    LAYER_CONV1D,    /* activation(up x), where x is `taps` rows, channel by channel */
    LAYER_NORM,      /* norm(x) */
    LAYER_ATTENTION, /* x + attention(norm(x)) */
    LAYER_MLP,       /* x + mlp(norm(x)) */
    LAYER_POSITIONS, /* x + the patch's place in a square table of side `count`, stretched over the picture */
    LAYER_APPEND,    /* adds the table's `count` rows after the others */
    LAYER_DROP,      /* takes them off again */
    LAYER_MERGE,     /* makes one row of each `count` */
    LAYER_TRANSPOSE, /* lists units by columns if they were by rows, or the other way round */
    LAYER_SAVE_SKIP, /* remembers x */
    LAYER_ADD_SKIP,  /* adds that */
    LAYER_RVQ,       /* see struct codebook. The last row is repeated up to a multiple of `count` */
    LAYER_KINDS,
};

/* Each book in turn takes its nearest entry from what is left of a row. The result is the sum of their meanings. */
struct codebook {
    weight_id entries, embeddings;
};

struct layer {
    enum layer_kind kind;
    struct tower_norm norm;
    int count;
    weight_id table;

    struct mlp mlp;
    struct linear paired_up; /* in place of `up`, for rows that are twice as wide */
    int taps, stride, padding;

    struct attention attention; /* within each `count` rows, if that is set */
    int lookahead;
    bool rope_2d;

    const struct codebook *codebooks;
    int codebook_count;
};

struct tower {
    struct model *model; /* holds its weights, and has no blocks */
    struct layer *layers;
    int layer_count;
};

struct multimodal {
    struct mm_config mm_config;
    struct tower towers[MODALITY_COUNT];
    struct err faults[MODALITY_COUNT]; /* why it lacks a sense that its config promises */
    struct checkpoint *codec;          /* weights from outside the model's own */
};

void multimodal_free(struct multimodal *multimodal); /* accepts NULL */
