/* builder.h: what a family's file describes its model with. The first fault sticks, and later calls give harmless
 * values, so a description reads straight through with no error handling. */
#pragma once

#include "models/model.h"

/* Limits on a config, well above any published model. */
enum { MAX_LAYERS = 1024, MAX_WIDTH = 1 << 18, MAX_VOCABULARY = 1 << 22, MAX_CONTEXT = 1 << 26 };

/* As a fallback: the key must be there. */
enum { REQUIRED = -1 };

struct builder {
    struct model *model;
    struct json_object *config;
    const struct checkpoint *checkpoint; /* may be NULL */
    char prefix[96];                     /* goes before each tensor's name */
    int block[2];                        /* the rows and columns of a block of FP8 */
    size_t block_capacity, weight_capacity;
    struct err fault;
};

/* A builder for another model from the same files, which is as wide. */
struct builder builder_new_submodel(const struct builder *builder);

/* Gives the first's model the second's as a drafter. It is passed over if it has a fault, since nothing needs it. */
bool builder_add_mtp_head(struct builder *builder, struct builder *mtp_head);

#define builder_fail(builder, code, ...) err_write_first(&(builder)->fault, code, __VA_ARGS__)

/* The same for a fault in config.json, whose name is put before the message. */
#define config_fail(builder, error, ...) \
    ((builder)->fault.code ? (void)0 : (void)err_in_file(&(builder)->fault, error, "config.json", __VA_ARGS__))

/* Values of config.json. Null counts as absent. */
int config_size(struct builder *builder, const char *key, int fallback, int max); /* from 1 */
bool config_flag(struct builder *builder, const char *key, bool fallback);
float config_positive(struct builder *builder, const char *key, double fallback);
double config_positive_in(struct builder *builder, struct json_object *section, const char *key, double fallback);
const char *config_key(const struct builder *builder, const char *key, const char *other); /* the first that it has */
void config_refuse(struct builder *builder, const char *key, struct json_object *value, const char *wanted);

/* Refuses any text for the key but one of `allowed`, which ends with NULL. */
void config_expect(struct builder *builder, const char *key, const char *const *allowed);

/* Sets the prefix. */
void builder_enter(struct builder *builder, const char *fmt, ...) PRINTF(2, 3);

/* Whether a module, or a tensor, is there; and the first of two that is, or else the first. */
bool builder_has(const struct builder *builder, const char *module);
const char *builder_either(const struct builder *builder, const char *module, const char *other);

/* Tensors, each with the shape that it must have. A module's bias is `module.bias` or `module_bias`. */
struct source builder_source(struct builder *builder, struct tensor_spec spec);
struct source builder_bias(struct builder *builder, const char *module, int matrices, int rows);
weight_id builder_add(struct builder *builder, struct weight weight);
weight_id builder_vector(struct builder *builder, const char *name, int rows, int cols);
struct linear builder_matrix(struct builder *builder, struct tensor_spec spec, bool biased);
struct linear builder_linear(struct builder *builder, const char *module, int rows, int cols, bool biased);
struct rms_norm builder_norm(struct builder *builder, const char *module, int size, float epsilon);

void builder_add_block(struct builder *builder, struct block block);
