/* modules.h: the mixers, and the two ends of a model, under the names that most families give them. Each takes its
 * tensors from under the builder's prefix. */
#pragma once

#include "models/builder/builder.h"

/* Reads the width, the vocabulary and the context, for which there is a fallback. */
void config_read_sizes(struct builder *builder, int context);

/* The embedding, the last norm and the head, by their whole names. */
void build_embedding_and_head(struct builder *builder, const char *embedding, const char *norm, const char *head,
                              float epsilon);

/* A drafter's enorm, hnorm and eh_proj. */
void build_mtp_input(struct builder *builder, float epsilon);

/* Refuses weights that have this module, which is of a layer past the last that the config's key gives. */
void builder_refuse_extra_layer(struct builder *builder, const char *module, const char *key, int layers);

/* Reads the heads from keys with this prefix. Zeros in the fallback mean that the queries are required, that there are
 * as many keys, that a key is width / heads, and that a value is like a key. */
struct heads config_read_heads(struct builder *builder, const char *prefix, struct heads fallback);

/* Fills in out, and q, k and v unless it has them, to suit the heads. */
void build_attention(struct builder *builder, struct attention *attention, bool qkv_bias, bool out_bias);

/* Its matrices are named `prefix` followed by gate_proj, up_proj and down_proj. */
struct mlp build_mlp(struct builder *builder, const char *prefix, int hidden_size, int intermediate_size,
                     struct activation activation, bool biased);

/* A mixture with no weights yet, whose experts are gated and as wide outside as the model, and whose router is a
 * normalised softmax. */
struct moe config_read_moe(struct builder *builder, const char *count_key, const char *width_key, int count,
                           int active);

void build_router(struct builder *builder, struct moe *moe, const char *module, bool biased);

/* DeepSeek's router, `gate`: sigmoids, a bias for the choosing, and groups of experts. */
void build_sigmoid_router(struct builder *builder, struct moe *moe);

/* Finds the experts, in whichever layout they are. Where gate and up are one tensor, they are its halves unless they
 * are `interleaved`, as gpt-oss has them. */
void build_experts(struct builder *builder, struct moe *moe, bool interleaved);

/* Limits on a config's Mamba-2 layers. */
enum { MAX_STATES = 1024, MAX_SCAN_HEADS = 4096 };

/* Mamba-2, with the config's time_step_limit. `biased` is for its two projections. */
struct mamba build_mamba(struct builder *builder, struct scan_shape shape, bool biased, bool conv_biased,
                         float epsilon);
