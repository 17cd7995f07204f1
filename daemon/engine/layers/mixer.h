/* mixer.h: a mixer is what a block computes, such as attention, a recurrent layer, an MLP or a mixture of experts. A
 * new kind is one file that fills in a mixer_kind, and one row in engine.c. */
#pragma once

#include "engine/internal.h"
#include "engine/layer_state.h"

/* What one step of a block works with. */
struct layer_ctx {
    struct pass *pass;
    const struct block *block;
    struct input input; /* the residual stream with the block's norm, or the mix of several streams with none */
    struct devmem *out; /* the mixer adds `scale` times its output to these rows, which may be the input's */
    float scale;
    struct devmem *scratch;
    struct err *err;
    bool again;              /* set by a step that has more to do, and must be called again */
    bool next_round;         /* as `again`, but the other slices of a long pass take their turns first */
    enum pass_status status; /* PASS_GOING, unless the step sets another */
};

/* Takes `floats` of scratch for each row of the input. A step may call it up to MAX_SCRATCH_PARTS times. */
struct devmem *layer_scratch(struct layer_ctx *ctx, size_t floats);
enum { MAX_SCRATCH_PARTS = 12 };

/* A matmul's input, with the batch's rows at `x` and no norm. */
struct input layer_input(const struct layer_ctx *ctx, struct devmem *x);

/* A matmul into scratch, which it returns. */
struct devmem *layer_project(struct layer_ctx *ctx, struct input input, struct linear linear);

/* Up to MAX_MATMUL_MATRICES matmuls of one input, each into scratch, as one operation. A linear with no matrix is
 * skipped, and its entry of `outs` is NULL. */
void layer_project_all(struct layer_ctx *ctx, struct input input, const struct linear *linears, int count,
                       struct devmem **outs);

/* Normalizes each of the `groups` parts of a row alone, each as wide as the model. Does nothing if there is no norm. */
void layer_normalize(const struct layer_ctx *ctx, struct devmem *x, struct rms_norm norm, int groups,
                     struct devmem *out);

/* Cuts the batch into segments of the block's recurrent states. Returns how many, up to MAX_BATCH_SEGMENTS. */
int layer_segments(const struct layer_ctx *ctx, struct segment *segments);

/* The tokens' rows in one of the model's tables. While they are still being read their address is NULL, and the step
 * must return, to be called again. */
struct strided layer_look_up(struct layer_ctx *ctx, int table);

/* Runs an elementwise operation on the rows of the input. */
void layer_elementwise(const struct layer_ctx *ctx, struct elementwise_op op);

void layer_copy(const struct layer_ctx *ctx, struct strided from, int width, struct strided to);

/* Fills rows of that width with zeros. */
void layer_clear(const struct layer_ctx *ctx, struct devmem *x, int width);

/* A matmul, or a whole MLP, fused with the scale and the add to `out`. layer_add_mlp() takes scratch as wide as the
 * MLP. */
void layer_add(const struct layer_ctx *ctx, struct devmem *x, struct linear linear);
void layer_add_mlp(struct layer_ctx *ctx, struct input input, const struct mlp *mlp);

/* The working memory that a block needs, for each row of a batch. */
struct needs {
    size_t scratch;   /* floats */
    size_t workspace; /* bytes, for matmul inputs that are wider than the model */
    size_t carried;   /* floats */
};

struct mixer_kind {
    struct needs (*needs)(const struct model *model, const struct block *block);

    /* The steps in order, and then NULL. Together they add the mixer's output to the context's `out`. */
    void (*steps[4])(struct layer_ctx *ctx);

    /* What the block keeps of each sequence. Both are NULL if it keeps nothing. */
    const struct state_kind *state;
    struct state_shape (*state_shape)(const struct backend *backend, const struct block *block);

    /* NULL, or the index of the table whose rows the block looks up. */
    int (*table)(const struct block *block);
};

extern const struct mixer_kind mixer_attention, mixer_shared_kv, mixer_latent_attention, mixer_dense, mixer_moe,
    mixer_mamba, mixer_delta_net, mixer_short_conv, mixer_per_layer_embedding, mixer_ngram_embedding;

const struct mixer_kind *mixer_of(const struct block *block);
