/* tower_builder.h: what a family describes its senses with. */
#pragma once

#include "base/fileset.h"
#include "models/builder/modules.h"
#include "models/tower.h"

enum { MAX_TOWER_WIDTH = 1 << 15, MAX_PATCH = 64 };

struct tower_builder {
    struct builder base; /* its model's width is the trunk's */
    const struct fileset *files;
    struct multimodal *multimodal;
    struct tower *tower;
    size_t layer_capacity;
};

/* Describes one sense, if the config has it, and sets its member of the perception's `mm_config`. */
typedef void tower_fn(struct tower_builder *builder);
tower_fn describe_nemotron_h_vision, describe_mimo_vision, describe_mimo_audio;

/* Sets the perception's member for that sense only if nothing was wrong. */
void tower_describe(struct tower_builder builder, enum modality modality, tower_fn *describe);

/* Makes a section of config.json the builder's config. Returns false if there is none, which is a fault if the weights
 * have tensors whose names start with `prefix`. */
bool tower_enter_section(struct builder *builder, const char *section, const char *prefix);

void tower_add(struct tower_builder *builder, struct layer layer);

/* A LayerNorm if it is `biased`. */
struct tower_norm tower_norm(struct builder *builder, const char *module, int width, float epsilon, bool biased);

/* The weights of a convolution, with all but their first dimension taken as one. */
struct linear tower_kernel(struct builder *builder, const char *module, int rows, int cols, bool biased);

/* Attention whose q, k and v are one biased matrix, all of each in turn. */
struct attention tower_fused_attention(struct builder *builder, const char *qkv, const char *out, int width,
                                       struct heads heads);

/* Multiplies each output of a biased linear by the vector of that name, or by `constant` if the weights have none. */
void tower_scale_outputs(struct builder *builder, struct linear linear, const char *vector, float constant);

/* Reads the keys for a mean and a deviation of each colour. */
void tower_read_normalization(struct builder *builder, struct json_object *section, const char *mean,
                              const char *deviation, struct vision_config *vision);

/* A JSON file of the model's, to be released; NULL if it is absent, or after a fault. */
struct json_object *tower_read_file(struct tower_builder *builder, const char *name);
