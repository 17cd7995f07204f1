/* decoder.h: what Llama's descendants share: their config keys, their tensor names, and layers of attention followed by
 * a feed-forward block. A family reads the common values, changes what differs, and builds. */
#pragma once

#include "family/builder.h"

struct decoder {
    int layers;
    float epsilon, residual_scale;
    struct attention attention; /* all but its weights. The window holds for the layers that slide */
    int first_sliding;          /* unless the config has layer_types */
    bool qkv_bias, out_bias, mlp_bias, head_norms;

    /* Fills in one layer's second block. The builder's prefix is that layer's. A dense MLP, unless it is changed. */
    void (*feed_forward)(struct builder *builder, const struct decoder *decoder, struct block *block);
};

/* The fallbacks are for a config without max_position_embeddings or head_dim; a head size of 0 is width / heads. */
struct decoder decoder_read(struct builder *builder, int context, int head_size);

/* Qwen's keys for a sliding window. */
void decoder_read_window(struct builder *builder, struct decoder *decoder);

void decoder_build(struct builder *builder, const struct decoder *decoder);
