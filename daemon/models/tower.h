/* tower.h: a vision or audio encoder as data: a list of layers, each of which maps a matrix x with a row for each patch
 * or frame to another. Immutable once described. */
#pragma once

#include "media/mm_config.h"
#include "models/model.h"

/* An RMSNorm, or with a bias a LayerNorm. */
struct tower_norm {
    struct rms_norm rms;
    weight_id bias;
};

enum layer_kind {
    LAYER_LINEAR,    /* down(activation(up x)), where `down` may be absent */
    LAYER_CONV1D,    /* activation(up x), where x is `taps` rows, channel by channel */
    LAYER_NORM,      /* norm(x) */
    LAYER_ATTENTION, /* x + attention(norm(x)) */
    LAYER_MLP,       /* x + mlp(norm(x)) */
    LAYER_POSITIONS, /* x + position embeddings: a square table of side `count`, interpolated over the image */
    LAYER_APPEND,    /* appends the table's `count` rows, such as class tokens */
    LAYER_DROP,      /* removes the last `count` rows */
    LAYER_MERGE,     /* concatenates each `count` rows into one */
    LAYER_TRANSPOSE, /* switches the order of the merged patches between row-major and column-major */
    LAYER_SAVE_SKIP, /* saves x for a skip connection */
    LAYER_ADD_SKIP,  /* x + the saved x */
    LAYER_RVQ,       /* residual vector quantization. The last row is repeated up to a multiple of `count` */
    LAYER_KINDS,
};

/* Each codebook in turn subtracts its nearest entry from a row. The result is the sum of those entries' embeddings. */
struct codebook {
    weight_id entries, embeddings;
};

struct layer {
    enum layer_kind kind;
    struct tower_norm norm;
    int count;
    weight_id table;

    struct mlp mlp;
    struct linear paired_up; /* replaces `up` for a pair of video frames, whose rows are twice as wide */
    int taps, stride, padding;

    struct attention attention; /* limited to each group of `count` rows, if that is set */
    int lookahead;
    bool rope_2d;

    const struct codebook *codebooks;
    int codebook_count;
};

struct tower {
    struct model *model; /* holds the tower's weights, and has no blocks */
    struct layer *layers;
    int layer_count;
};

struct multimodal {
    struct mm_config mm_config;
    struct tower towers[MODALITY_COUNT];
    struct err faults[MODALITY_COUNT]; /* why a tower that the config describes cannot be used */
    struct checkpoint *codec;          /* an audio codec's weights, which are in a file of their own */
};

void multimodal_free(struct multimodal *multimodal); /* accepts NULL */
