/* architecture.h: finds a GGUF's layout by its architecture, and converts its metadata and tensors by that layout. */
#pragma once

#include "checkpoint/gguf/layout.h"
#include "checkpoint/gguf/shards.h"

/* A GGUF's metadata while it is read. The first error is kept in `fault`, and later calls return harmless values. */
struct gguf_model {
    const struct gguf_shards *shards;
    const char *architecture;
    const struct gguf_layout *layout;
    int layers;     /* without the MTP layers */
    int all_layers; /* with the MTP layers, which come last */
    int heads, head_dim, v_head_dim;
    struct err fault;
};

#define gguf_fail(model, code, ...) err_write_first(&(model)->fault, code, __VA_ARGS__)

/* `layouts` ends with NULL. The model borrows the shards. The message does not name the file. */
MUST_USE int gguf_model_of(const struct gguf_shards *shards, const struct gguf_layout *const *layouts,
                           struct gguf_model *ret, struct err *err);

/* The key is without the architecture's name and the dot. NULL if it is not there. */
const struct gguf_value *gguf_setting(const struct gguf_model *model, const char *key);

enum { GGUF_REQUIRED = -1 };

/* One layer's value of a whole number from 0, which the file may store once or as a list. */
int gguf_layer_size(struct gguf_model *model, const char *key, int layer, int fallback);

/* The value that all layers share, ignoring layers that have 0. */
int gguf_size(struct gguf_model *model, const char *key, int fallback);

/* One layer's entry in a list of flags, or the fallback if the key is not a list. */
bool gguf_layer_flag(const struct gguf_model *model, const char *key, int layer, bool fallback);

/* Sets the config's layer_types by attention.sliding_window_pattern. That is a flag for each layer, or a period whose
 * last layer has full attention; `period` is the default. */
void gguf_set_sliding_layers(struct gguf_model *model, struct json_object *config, int period);

/* Sets the config's layer_types to `type` for each layer that has no KV heads or has an ssm_conv1d. */
void gguf_set_recurrent_layers(struct gguf_model *model, struct json_object *config, const char *type);

/* Sets the config's `key` to the rows of the first tensor blk.LAYER.NAME, if any layer has one. */
void gguf_set_rows(const struct gguf_model *model, struct json_object *config, const char *key, const char *name);

/* Whether there is a tensor blk.LAYER.NAME. */
bool gguf_layer_has(const struct gguf_model *model, int layer, const char *name);
bool gguf_any_layer_has(const struct gguf_model *model, const char *name);

/* config.c: the config.json that a GGUF was made from, as far as a family reads it. Records any error in
 * `model->fault`. */
struct json_object *gguf_config(struct gguf_model *model);

/* Copies a setting, unless it is missing or 0. */
void gguf_copy_number(const struct gguf_model *model, const char *from, struct json_object *object, const char *to);

/* generation_config.json: how the publisher asks for it to be sampled. */
struct json_object *gguf_generation_config(const struct gguf_header *header);

/* tensors.c: Lists the tensors in the arena. A type that moed does not run, or a tensor that the family has no place
 * for, is recorded in `model->fault`. */
struct tensor *gguf_tensors(struct gguf_model *model, struct arena *arena, size_t *ret_count);

/* vocabulary.c: Adds tokenizer.json and tokenizer_config.json. The message does not name the file. */
MUST_USE int gguf_add_vocabulary(const struct gguf_model *model, struct fileset *documents, struct err *err);
