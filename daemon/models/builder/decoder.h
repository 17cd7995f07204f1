/* decoder.h: what Llama's descendants share: their config keys, their tensor names, and layers of attention followed by
 * a feed-forward block. A family reads the common values, changes what differs, and builds. */
#pragma once

#include "models/builder/modules.h"
#include "models/family.h"

struct decoder;

/* Fills in one block's mixer. The builder's prefix is that of its module. */
typedef void decoder_fn(struct builder *builder, const struct decoder *decoder, int layer, struct block *block);

struct decoder {
    int layers;
    float epsilon, residual_scale;
    struct attention attention; /* all but its weights. The window holds for the layers that slide */
    int first_sliding;          /* unless the config has layer_types */
    bool qkv_bias, out_bias, mlp_bias, head_norms;
    decoder_fn *attend, *feed_forward;
    const char *prefix;            /* of the embedding, the layers and the last norm: "model." */
    const char *feed_forward_name; /* "mlp" */
};

/* A family's values for what a config leaves out. Zero is Llama's. */
struct config_defaults {
    int context;
    struct heads heads;
    double epsilon, theta;
    struct json_object *rope; /* as rope_scaling would be */
    int trained;              /* the length that it scales from */
};

struct decoder decoder_read(struct builder *builder, struct config_defaults defaults);

/* Qwen's keys for a sliding window. */
void decoder_read_window(struct builder *builder, struct decoder *decoder);

/* Granite's four multipliers: of the embedding, the attention scores, each block's output and the logits. */
void decoder_read_multipliers(struct builder *builder, struct decoder *decoder);

/* Which of two values the config's list of that key has for the layer; the fallback if there is no such list. */
bool decoder_layer_is(struct builder *builder, const char *key, int layer, const char *yes, const char *no,
                      bool fallback);
bool decoder_is_sliding(struct builder *builder, int layer, bool fallback); /* by layer_types */

/* What decoder_read() starts with. */
decoder_fn decoder_attention, decoder_mlp;

void decoder_build(struct builder *builder, const struct decoder *decoder);
