/* modules.h: the mixers, and the two ends of a model, under the names that most families give them. Each takes its
 * tensors from under the builder's prefix. */
#pragma once

#include "models/builder/builder.h"

/* Reads the width, the vocabulary and the context, for which there is a fallback. */
void parts_read_sizes(struct builder *builder, int context);

/* The embedding, the last norm and the head, by their whole names. */
void parts_ends(struct builder *builder, const char *embedding, const char *norm, const char *head, float epsilon);

/* A drafter's enorm, hnorm and eh_proj. */
void parts_joint(struct builder *builder, float epsilon);

/* Refuses weights that have this module, which is of a layer past the last that the config's key gives. */
void parts_refuse_extra_layer(struct builder *builder, const char *module, const char *key, int layers);

/* Reads the heads from keys with this prefix. Zeros in the fallback mean that the queries are required, that there are
 * as many keys, that a key is width / heads, and that a value is like a key. */
struct heads parts_read_heads(struct builder *builder, const char *prefix, struct heads fallback);

/* Fills in out, and q, k and v unless it has them, to suit the heads. */
void parts_attention(struct builder *builder, struct attention *attention, bool qkv_bias, bool out_bias);

/* Its matrices are named `within` followed by gate_proj, up_proj and down_proj. */
struct dense parts_mlp(struct builder *builder, const char *within, int outer, int width, struct activation activation,
                       bool biased);

/* A mixture with no weights yet, whose experts are gated and as wide outside as the model, and whose router is a
 * normalised softmax. */
struct mixture parts_read_mixture(struct builder *builder, const char *count_key, const char *width_key, int count,
                                  int active);

void parts_router(struct builder *builder, struct mixture *mixture, const char *module, bool biased);

/* DeepSeek's router, `gate`: sigmoids, a bias for the choosing, and groups of experts. */
void parts_sigmoid_router(struct builder *builder, struct mixture *mixture);

/* Finds the experts, in whichever layout they are. Where gate and up are one tensor, they are its halves unless they
 * are `interleaved`, as gpt-oss has them. */
void parts_experts(struct builder *builder, struct mixture *mixture, bool interleaved);

/* Limits on a config's Mamba-2 layers. */
enum { MAX_STATES = 1024, MAX_SCAN_HEADS = 4096 };

/* Mamba-2, with the config's time_step_limit. `biased` is for its two projections. */
struct mamba parts_mamba(struct builder *builder, struct scan_shape shape, bool biased, bool conv_biased,
                         float epsilon);
