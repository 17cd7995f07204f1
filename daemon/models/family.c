#include "models/family.h"

#include "models/tower_builder.h"

static const struct family {
    const char *model_type;
    void (*describe)(struct builder *builder);
    sense_fn *mm_config[MODALITY_COUNT];
} families[] = {
    { "gpt_oss", describe_gpt_oss },
    { "granitemoe", describe_granitemoe },
    { "llama", describe_llama },
    { "mimo_v2", describe_mimo, { describe_mimo_vision, describe_mimo_audio } },
    { "mimo_v2_flash", describe_mimo },
    { "nemotron_h", describe_nemotron_h },
    { "nemotron_h_omni", describe_nemotron_h_omni, { describe_nemotron_h_vision } },
    { "NemotronH_Nano_Omni_Reasoning_V3", describe_nemotron_h_omni, { describe_nemotron_h_vision } },
    { "qwen2", describe_qwen2 },
    { "qwen3", describe_qwen3 },
    { "qwen3_moe", describe_qwen3_moe },
};

static const struct family *find_family(struct json_object *config, struct err *err)
{
    const char *type = json_text(config, "model_type", NULL);
    if (!type) {
        err_write(err, ERR_BAD_CHECKPOINT, "config.json has no model_type");
        return NULL;
    }
    AUTO_BUF struct buf known = { 0 };
    for (size_t i = 0; i < COUNT(families); i++) {
        if (strcmp(families[i].model_type, type) == 0)
            return &families[i];
        buf_format(&known, "%s%s", i ? ", " : "", families[i].model_type);
    }
    err_write(err, ERR_UNSUPPORTED, "the architecture \"%.80s\" is not supported; moed runs %s", type, known.at);
    return NULL;
}

/* Each matrix's format is known from its tensors. The config is asked only for what those cannot show, and for a method
 * that is sure to be refused, so that this is said before any weights are fetched. */
static void read_quantization(struct builder *builder)
{
    static const char *const methods[] = { "bitsandbytes", "fp8", "modelopt", "mxfp4" };
    struct json_object *section = json_get(builder->config, "quantization_config");
    const char *method = json_text(section, "quant_method", *methods);
    size_t known = 0;
    while (known < COUNT(methods) && !starts_with(method, methods[known])) /* as in "modelopt_fp4" */
        known++;
    if (known == COUNT(methods))
        builder_fail(
            builder, ERR_UNSUPPORTED,
            "the weights are quantized with %.40s, and moed runs bitsandbytes, MLX, MXFP4, ModelOpt and FP8; use "
            "one of those, or the original model with --quantize",
            method);

    struct json_object *block = json_get(section, "weight_block_size");
    for (size_t i = 0; i < COUNT(builder->block); i++) {
        int64_t size = block ? json_object_get_int64(json_item(block, i)) : 128;
        if (size < 1 || size > MAX_WIDTH)
            config_refuse(builder, "weight_block_size", block, "two whole numbers above 0");
        builder->block[i] = (int)MIN(MAX(size, 1), MAX_WIDTH);
    }
}

int family_describe(struct json_object *config, const struct checkpoint *checkpoint, struct model **ret,
                    struct err *err)
{
    const struct family *family = find_family(config, err);
    if (!family)
        return -1;

    AUTO(model) *model = xcalloc(1, sizeof *model);
    *model = (struct model){ family->model_type, .embedding_scale = 1, .logit_scale = 1 };
    struct builder builder = { .model = model, .config = config, .checkpoint = checkpoint };
    builder_add(&builder, (struct weight){ 0 }); /* which stands for none */
    read_quantization(&builder);
    family->describe(&builder);
    if (builder.fault.code) {
        *err = builder.fault;
        return -1;
    }
    *ret = TAKE(model);
    return 0;
}

struct multimodal *family_describe_multimodal(struct json_object *config, const struct fileset *files,
                                              const struct checkpoint *checkpoint, struct model *model)
{
    struct multimodal *multimodal = xcalloc(1, sizeof *multimodal);
    struct builder trunk = { model, config, checkpoint };
    const struct family *family = find_family(config, &trunk.fault);
    read_quantization(&trunk);
    for (enum modality modality = 0; family && modality < MODALITY_COUNT; modality++)
        if (family->mm_config[modality])
            tower_describe((struct tower_builder){ builder_beside(&trunk), files, multimodal }, modality,
                           family->mm_config[modality]);
    return multimodal;
}
