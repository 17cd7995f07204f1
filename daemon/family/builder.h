/* builder.h: what a family's file describes its model with. The first fault sticks, and later calls give harmless
 * values, so a description reads straight through with no error handling. */
#pragma once

#include "family/model.h"

/* Limits on a config, well above any published model. */
enum { MAX_LAYERS = 1024, MAX_WIDTH = 1 << 18, MAX_VOCABULARY = 1 << 22, MAX_CONTEXT = 1 << 26 };

/* As a fallback: the key must be there. */
enum { REQUIRED = -1 };

struct builder {
    struct model *model;
    struct json_object *config;
    const struct checkpoint *checkpoint; /* may be NULL */
    char prefix[64];                     /* goes before each tensor's name */
    size_t block_capacity, weight_capacity;
    struct err fault;
};

#define builder_fail(builder, code, ...) err_write_first(&(builder)->fault, code, __VA_ARGS__)

/* Values of config.json. Null counts as absent. */
int config_size(struct builder *builder, const char *key, int fallback, int most); /* from 1 */
bool config_flag(struct builder *builder, const char *key, bool fallback);
float config_positive(struct builder *builder, const char *key, double fallback);
double config_positive_in(struct builder *builder, struct json_object *section, const char *key, double fallback);

/* Tensors, each with the shape that it must have. A module's are `module.weight` and `module.bias`. */
bool builder_has(const struct builder *builder, const char *name);
struct source builder_source(struct builder *builder, const char *name, int rank, const int *shape);
struct linear builder_linear(struct builder *builder, const char *module, int rows, int cols, bool biased);
struct rms_norm builder_norm(struct builder *builder, const char *module, int size, float epsilon);

void builder_add_block(struct builder *builder, struct block block);

/* The families. */
void describe_granitemoe(struct builder *builder);
void describe_llama(struct builder *builder);
void describe_qwen2(struct builder *builder);
void describe_qwen3(struct builder *builder);
