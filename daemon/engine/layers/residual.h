/* residual.h: how a block's mixer is joined to the residual streams. model.h has the formulas. */
#pragma once

#include "engine/layers/mixer.h"

/* Whether the mixer's last matmul can add the branch by itself. If not, it adds to the pass's `branch`. */
static inline bool block_is_fused(const struct block *block)
{
    return !block->post_norm.gain && !block->gate.matrix && !block->mix.rank;
}

static inline bool block_follows_branch(const struct model *model, const struct block *block)
{
    return block > model->blocks && block[-1].parallel;
}

/* The context for a step of the pass's current block. */
struct layer_ctx block_ctx(struct pass *pass, struct err *err);

/* The work before the mixer's first step, and after its last. A plain block has none. Each takes a fresh context. */
void block_begin(struct layer_ctx ctx);
void block_end(struct layer_ctx ctx);

/* Adds the rows at `x` to each stream at `out`, times the scale and the sigmoid of that stream's gate, if there are
 * any. */
void streams_add(const struct layer_ctx *ctx, struct devmem *x, struct devmem *gates, float scale, struct devmem *out);

/* Mixes the streams at `x` into the pass's `normed`. Returns the normalized streams, in the first scratch that it
 * takes. */
struct devmem *streams_mix(struct layer_ctx *ctx, struct devmem *x, struct rms_norm norm, const struct stream_mix *mix);
struct needs streams_mix_needs(const struct model *model, const struct stream_mix *mix);
