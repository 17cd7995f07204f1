/* quantization.c: reads a config's quantization_config. Each matrix's format is known from its tensors. The config is
 * asked only for what those cannot show, and for a method that is sure to be refused, so that this is said before any
 * weights are fetched. */
#include "models/builder/builder.h"

#include <strings.h>

/* compressed-tensors' names for act-order. */
#define SCATTERED_ORDERS "group, dynamic, true"

static void read_block_size(struct builder *builder, const char *key, struct json_object *block)
{
    for (size_t i = 0; i < COUNT(builder->block); i++) {
        int64_t size = block ? json_object_get_int64(json_item(block, i)) : 128;
        if (size < 1 || size > MAX_WIDTH)
            config_refuse(builder, key, block, "two whole numbers above 0");
        builder->block[i] = (int)MIN(MAX(size, 1), MAX_WIDTH);
    }
}

/* A part of quantization_config, and what errors call its method. */
struct settings {
    struct builder *builder;
    const char *method;
    struct json_object *object;
};

static struct settings settings_in(struct settings outer, struct json_object *object)
{
    return (struct settings){ outer.builder, outer.method, object };
}

static void refuse(struct settings settings, const char *key, const char *runs)
{
    struct json_object *value = json_get(settings.object, key);
    builder_fail(settings.builder, ERR_UNSUPPORTED,
                 "the weights are in %s with %s %.40s, and moed runs only %s; use such a build, or the original model "
                 "with --quantize",
                 settings.method, key, value ? json_as_text(value) : "unset", runs);
}

/* Whether `word` is in a list such as "a, b, c", in any case. */
static bool is_listed(const char *list, const char *word)
{
    for (size_t length; *list; list += length + strspn(list + length, ", ")) {
        length = strcspn(list, ",");
        if (length == strlen(word) && strncasecmp(list, word, length) == 0)
            return true;
    }
    return false;
}

/* Refuses the member unless it is absent or in the list. */
static void expect(struct settings settings, const char *key, const char *list)
{
    struct json_object *value = json_get(settings.object, key);
    if (value && !is_listed(list, json_as_text(value)))
        refuse(settings, key, list);
}

/* The readers take a matrix's group size from its shapes, which show it only if it is a power of two. */
static void expect_group_size(struct settings settings)
{
    struct json_object *value = json_get(settings.object, "group_size");
    int64_t size = json_as_integer(value, 0);
    if (value && size != -1 && (size < STEP || !powerof2(size)))
        refuse(settings, "group_size", "whole rows, and groups of a power of two from 32 up");
}

static void check_compressed_integers(struct settings weights)
{
    expect(weights, "num_bits", "2, 3, 4, 5, 6, 8");
    expect(weights, "strategy", "tensor, channel, group");
    expect_group_size(weights);
}

static void check_compressed_floats(struct settings weights)
{
    expect(weights, "num_bits", "4, 8");
    expect(weights, "symmetric", "true");
    bool fp4 = json_integer(weights.object, "num_bits", 8) == 4;
    /* FP8 in groups is MXFP8, whose scales are exponents. */
    bool mxfp8 = strcmp(json_text(weights.object, "scale_dtype", ""), "torch.uint8") == 0;
    expect(weights, "strategy", fp4 ? "group, tensor_group" : mxfp8 ? "group" : "tensor, channel, block");
    if (fp4 || mxfp8)
        expect(weights, "group_size", fp4 ? "16, 32" : "32");
}

static void expect_compressed_format(struct settings settings)
{
    static const char formats[] = "float-quantized, int-quantized, naive-quantized, pack-quantized, mixed-precision, "
                                  "nvfp4-pack-quantized, mxfp4-pack-quantized, mxfp8-quantized";
    if (!is_listed(formats, json_text(settings.object, "format", "")))
        refuse(settings, "format", "its integers, FP8, MXFP8, NVFP4 and MXFP4");
}

/* Checks one of config_groups, and returns the settings of its weights. */
static struct settings check_group(struct settings group)
{
    struct settings weights = settings_in(group, json_get(group.object, "weights"));
    if (json_get(group.object, "format"))
        expect_compressed_format(group);
    expect(weights, "type", "int, float");
    expect(weights, "actorder", "weight, static, false, " SCATTERED_ORDERS);
    if (strcasecmp(json_text(weights.object, "type", "int"), "int") == 0)
        check_compressed_integers(weights);
    else
        check_compressed_floats(weights);
    return weights;
}

/* A transform rotates the weights, and needs its inverse applied to the activations. */
static void read_compressed_tensors(struct settings section)
{
    struct json_object *groups = json_get(section.object, "config_groups"), *block = NULL;
    struct json_object *transforms = json_get(section.object, "transform_config");
    expect_compressed_format(section);
    if (json_is_object(transforms) && json_object_object_length(transforms))
        refuse(section, "transform_config", "weights that are not rotated");
    expect(settings_in(section, json_get(section.object, "sparsity_config")), "format", "dense");
    if (!json_is_object(groups)) {
        refuse(section, "config_groups", "an object of groups");
        return;
    }
    bool scattered = false, in_order = false;
    json_object_object_foreach (groups, name, group) {
        (void)name;
        struct settings weights = check_group(settings_in(section, group));
        bool by_block = strcmp(json_text(weights.object, "strategy", ""), "block") == 0;
        struct json_object *own = by_block ? json_get(weights.object, "block_structure") : NULL;
        if (own && block && !json_object_equal(own, block))
            refuse(weights, "block_structure", "one size of block in a model");
        block = own ?: block;
        struct json_object *order = json_get(weights.object, "actorder");
        if (order && is_listed(SCATTERED_ORDERS, json_as_text(order)))
            scattered = true;
        else
            in_order |= json_integer(weights.object, "group_size", 0) > 0;
    }
    section.builder->gptq.act_order = scattered && !in_order; /* in a mix, only its g_idx marks a matrix */
    read_block_size(section.builder, "block_structure", block);
}

/* Checks GPTQ's settings, or some modules' overrides of them. Act-order scatters a group's columns, unless the groups
 * were fixed beforehand. */
static void check_gptq(struct settings own, struct json_object *section)
{
    expect(own, "bits", "2, 3, 4, 8");
    expect_group_size(own);
    bool fixed = json_flag(section, "static_groups", json_flag(json_get(section, "meta"), "static_groups", false));
    own.builder->gptq.act_order |= json_flag(own.object, "desc_act", false) && !fixed;
    own.builder->gptq.symmetric &= json_flag(own.object, "sym", true);
}

static void read_gptq(struct settings section)
{
    struct json_object *object = section.object, *overrides = json_get(object, "dynamic");
    const char *format = json_text(object, "checkpoint_format", json_text(object, "format", ""));
    section.builder->gptq = (struct gptq_settings){ !strcasecmp(format, "gptq_v2"), json_flag(object, "sym", false) };
    expect(section, "checkpoint_format", "gptq, gptq_v2");
    expect(section, "format", "gptq, gptq_v2");
    expect(section, "is_marlin_format", "false");
    expect(section, "pack_dtype", "int32");
    if (json_get(object, "rotation"))
        refuse(section, "rotation", "weights that are not rotated");
    check_gptq(section, object);
    if (!json_is_object(overrides))
        return;
    json_object_object_foreach (overrides, modules, own) {
        (void)modules;
        check_gptq(settings_in(section, own), object);
    }
}

static void check_awq(struct settings section)
{
    expect(section, "version", "gemm");
    expect(section, "format", "gemm");
    expect(section, "checkpoint_format", "gemm");
    expect(section, "bits", "4");
    expect_group_size(section);
}

void config_read_quantization(struct builder *builder)
{
    struct json_object *section = json_get(builder->config, "quantization_config");
    const char *method = json_text(section, "quant_method", "bitsandbytes");
    read_block_size(builder, "weight_block_size", json_get(section, "weight_block_size"));
    if (strcmp(method, "compressed-tensors") == 0)
        read_compressed_tensors((struct settings){ builder, method, section });
    else if (strcmp(method, "gptq") == 0)
        read_gptq((struct settings){ builder, "GPTQ", section });
    else if (strcmp(method, "awq") == 0)
        check_awq((struct settings){ builder, "AWQ", section });
    else if (!starts_with(method, "bitsandbytes") && !starts_with(method, "fp8") && !starts_with(method, "mxfp4") &&
             !starts_with(method, "modelopt")) /* as in "modelopt_fp4" */
        builder_fail(builder, ERR_UNSUPPORTED,
                     "the weights are quantized with %.40s, and moed runs AWQ, GPTQ, compressed-tensors, bitsandbytes, "
                     "MLX, MXFP4, ModelOpt and FP8; use one of those, or the original model with --quantize",
                     method);
}
