/* tower_builder.h: the builder of a family's vision and audio towers. */
#pragma once

#include "base/fileset.h"
#include "models/builder/modules.h"
#include "models/tower.h"

enum { MAX_TOWER_WIDTH = 1 << 15, MAX_PATCH = 64 };

struct tower_builder {
    struct builder base; /* its model has the language model's hidden size */
    const struct fileset *files;
    struct multimodal *multimodal;
    struct tower *tower;
    size_t layer_capacity;
};

/* Describes one tower, if the config has it, and sets that modality's member of `multimodal->mm_config`. */
typedef void tower_fn(struct tower_builder *builder);
tower_fn describe_nemotron_h_vision, describe_mimo_vision, describe_mimo_audio;

/* Calls `describe`. After a fault the tower is dropped, and the fault is kept to explain that to requests. */
void tower_describe(struct tower_builder builder, enum modality modality, tower_fn *describe);

/* Makes a section of config.json the builder's config. Returns false if there is none, which is a fault if the weights
 * have tensors whose names start with `prefix`. */
bool tower_enter_section(struct builder *builder, const char *section, const char *prefix);

void tower_add(struct tower_builder *builder, struct layer layer);

/* An RMSNorm, or a LayerNorm if it is `biased`. */
struct tower_norm tower_norm(struct builder *builder, const char *module, int width, float epsilon, bool biased);

/* The weights of a convolution, with all but their first dimension taken as one. */
struct linear tower_kernel(struct builder *builder, const char *module, int rows, int cols, bool biased);

/* Attention whose q, k and v are one matrix with a bias: all the rows of q, then of k, then of v. */
struct attention tower_fused_attention(struct builder *builder, const char *qkv, const char *out, int width,
                                       struct heads heads);

/* Multiplies each output of a biased linear by the vector of that name, or by `constant` if the weights have none. */
void tower_scale_outputs(struct builder *builder, struct linear linear, const char *vector, float constant);

/* Reads the mean and the standard deviation of each colour channel, from the two keys given. */
void tower_read_normalization(struct builder *builder, struct json_object *section, const char *mean,
                              const char *deviation, struct vision_config *vision);

/* Parses one of the model's JSON files, which the caller releases. NULL if it is absent, or after a fault. */
struct json_object *tower_read_file(struct tower_builder *builder, const char *name);
