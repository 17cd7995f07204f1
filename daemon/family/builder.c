#include "family/builder.h"

#include <float.h>

static void refuse(struct builder *builder, const char *key, struct json_object *value, const char *wanted)
{
    builder_fail(builder, ERR_BAD_CHECKPOINT, "config.json: %s is %.60s, and must be %s", key,
                 value ? json_object_to_json_string(value) : "missing", wanted);
}

int config_size(struct builder *builder, const char *key, int fallback, int most)
{
    struct json_object *value = json_get(builder->config, key);
    int64_t size = json_integer(builder->config, key, 0);
    if (!value && fallback != REQUIRED)
        return fallback;
    if (size >= 1 && size <= most)
        return (int)size;
    AUTO_FREE char *wanted = xformat("a whole number from 1 to %d", most);
    refuse(builder, key, value, wanted);
    return 1;
}

bool config_flag(struct builder *builder, const char *key, bool fallback)
{
    struct json_object *value = json_get(builder->config, key);
    if (value && !json_object_is_type(value, json_type_boolean))
        refuse(builder, key, value, "true or false");
    return json_flag(builder->config, key, fallback);
}

double config_positive_in(struct builder *builder, struct json_object *section, const char *key, double fallback)
{
    struct json_object *value = json_get(section, key);
    if (!value && fallback != REQUIRED)
        return fallback;
    double number = json_is_number(value) ? json_object_get_double(value) : 0;
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    refuse(builder, key, value, "a number above 0");
    return 1;
}

float config_positive(struct builder *builder, const char *key, double fallback)
{
    return (float)config_positive_in(builder, builder->config, key, fallback);
}

bool builder_has(const struct builder *builder, const char *name)
{
    AUTO_FREE char *whole = xformat("%s%s", builder->prefix, name);
    return builder->checkpoint && checkpoint_find(builder->checkpoint, whole);
}

struct source builder_source(struct builder *builder, const char *name, int rank, const int *shape)
{
    struct source source = { 0 };
    if (!builder->checkpoint || builder->fault.code)
        return source;
    AUTO_FREE char *whole = xformat("%s%s", builder->prefix, name);
    return source_find(builder->checkpoint, whole, rank, shape, &source, &builder->fault) < 0 ? (struct source){ 0 }
                                                                                              : source;
}

static weight_id add_weight(struct builder *builder, const char *module, const char *part, int rank, const int *shape)
{
    struct model *model = builder->model;
    AUTO_FREE char *name = xformat("%s.%s", module, part);
    GROW(model->weights, builder->weight_capacity, (size_t)model->weight_count + 1);
    model->weights[model->weight_count] = (struct weight){ builder_source(builder, name, rank, shape), rank == 1 };
    return model->weight_count++;
}

struct linear builder_linear(struct builder *builder, const char *module, int rows, int cols, bool biased)
{
    weight_id matrix = add_weight(builder, module, "weight", 2, (int[]){ rows, cols });
    return (struct linear){ matrix, biased ? add_weight(builder, module, "bias", 1, &rows) : 0 };
}

struct rms_norm builder_norm(struct builder *builder, const char *module, int size, float epsilon)
{
    return (struct rms_norm){ add_weight(builder, module, "weight", 1, &size), epsilon };
}

void builder_add_block(struct builder *builder, struct block block)
{
    struct model *model = builder->model;
    GROW(model->blocks, builder->block_capacity, (size_t)model->block_count + 1);
    model->blocks[model->block_count++] = block;
}
