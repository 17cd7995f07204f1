#include "models/builder/tower_builder.h"

#include "checkpoint/row_factors.h"

#include <math.h>

static void tower_done(struct tower *tower)
{
    model_free(tower->model);
    free(tower->layers);
    *tower = (struct tower){ 0 };
}

void multimodal_free(struct multimodal *multimodal)
{
    if (!multimodal)
        return;
    for (int i = 0; i < MODALITY_COUNT; i++)
        tower_done(&multimodal->towers[i]);
    checkpoint_free(multimodal->codec);
    free(multimodal);
}

void tower_describe(struct tower_builder builder, enum modality modality, tower_fn *describe)
{
    struct multimodal *multimodal = builder.multimodal;
    struct mm_config before = multimodal->mm_config;
    builder.tower = &multimodal->towers[modality];
    builder.tower->model = builder.base.model;
    describe(&builder);
    if (builder.base.fault.code) {
        multimodal->mm_config = before;
        multimodal->faults[modality] = builder.base.fault;
        tower_done(builder.tower);
    }
}

bool tower_enter_section(struct builder *builder, const char *section, const char *prefix)
{
    const struct tensor *tensor = checkpoint_find_prefixed(builder->checkpoint, prefix);
    builder->config = json_get(builder->config, section);
    if (!builder->config && tensor)
        builder_fail(builder, ERR_BAD_CHECKPOINT,
                     "the weights have the tensor %.120s, but config.json has no %s to describe it; use the "
                     "publisher's config.json",
                     tensor->name, section);
    else if (builder->config && checkpoint_needs_unpacking(builder->checkpoint))
        builder_fail(builder, ERR_UNSUPPORTED, "moed reads no tower from zarr arrays; use the model's safetensors");
    return builder->config && !builder->fault.code;
}

void tower_add(struct tower_builder *builder, struct layer layer)
{
    struct tower *tower = builder->tower;
    GROW(tower->layers, builder->layer_capacity, (size_t)tower->layer_count + 1);
    tower->layers[tower->layer_count++] = layer;
}

struct tower_norm tower_norm(struct builder *builder, const char *module, int width, float epsilon, bool biased)
{
    AUTO_FREE char *bias = xformat("%s.bias", module);
    struct rms_norm rms = builder_norm(builder, module, width, epsilon);
    return (struct tower_norm){ rms, biased ? builder_vector(builder, bias, width, 1) : 0 };
}

struct linear tower_kernel(struct builder *builder, const char *module, int rows, int cols, bool biased)
{
    return builder_matrix(builder, (struct tensor_spec){ module, 1, rows, cols, .flattened = true }, biased);
}

struct attention tower_fused_attention(struct builder *builder, const char *qkv, const char *out, int width,
                                       struct heads heads)
{
    struct attention attention = { heads, .rope.gain = 1, .scale = 1 / sqrtf((float)heads.head_dim) };
    struct source matrix = builder_source(builder, (struct tensor_spec){ qkv, 1, qkv_rows(&heads), width });
    build_fused_qkv(builder, &attention, matrix, builder_bias(builder, qkv, 1, qkv_rows(&heads)), 1);
    attention.out = builder_linear(builder, out, width, heads.n_heads * heads.head_dim, true);
    return attention;
}

/* Factors of 1, which published towers have, leave the matrix in its own narrower type. */
void tower_scale_outputs(struct builder *builder, struct linear linear, const char *vector, float constant)
{
    struct model *model = builder->model;
    struct source *matrix = &model->weights[linear.matrix].source, *bias = &model->weights[linear.bias].source;
    struct source factors = { 0 };
    if (builder_has(builder, vector))
        factors = builder_source(builder, (struct tensor_spec){ vector, 1, matrix->rows, 1, .vector = true });
    if (builder->fault.code || (factors.storage ? source_is_all_ones(&factors) : constant == 1))
        return;
    *matrix = source_times_rows(*matrix, factors, constant, &model->arena);
    *bias = source_times_rows(*bias, factors, constant, &model->arena);
}

static void read_triple(struct builder *builder, struct json_object *section, const char *key, double min,
                        float *triple)
{
    struct json_object *list = json_get(section, key);
    for (size_t i = 0; i < 3; i++) {
        double value = json_is_number(json_item(list, i)) ? json_object_get_double(json_item(list, i)) : NAN;
        if (!(value >= min && value <= 255))
            builder_fail(builder, ERR_BAD_CHECKPOINT, "preprocessor_config.json: %s must be a number for each colour",
                         key);
        triple[i] = (float)value;
    }
}

void tower_read_normalization(struct builder *builder, struct json_object *section, const char *mean,
                              const char *deviation, struct vision_config *vision)
{
    read_triple(builder, section, mean, 0, vision->mean);
    read_triple(builder, section, deviation, 1e-3, vision->deviation);
}

struct json_object *tower_read_file(struct tower_builder *builder, const char *name)
{
    struct json_object *tree = NULL;
    struct err *fault = &builder->base.fault;
    return !fault->code && fileset_json(builder->files, name, false, &tree, fault) == 0 ? tree : NULL;
}
