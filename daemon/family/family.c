#include "family/family.h"

#include "family/builder.h"

static const struct family {
    const char *model_type;
    void (*describe)(struct builder *builder);
} families[] = {
    { "granitemoe", describe_granitemoe },
    { "llama", describe_llama },
    { "qwen2", describe_qwen2 },
    { "qwen3", describe_qwen3 },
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

int family_describe(struct json_object *config, const struct checkpoint *checkpoint, struct model **ret,
                    struct err *err)
{
    const struct family *family = find_family(config, err);
    if (!family)
        return -1;
    struct json_object *quantization = json_get(config, "quantization_config");
    if (quantization || json_get(config, "quantization"))
        return err_set(err, ERR_UNSUPPORTED,
                       "the weights are quantized (%.40s), and moed runs F32, F16 and BF16; use the original model",
                       json_text(quantization, "quant_method", "see config.json"));

    AUTO(model) *model = xcalloc(1, sizeof *model);
    *model = (struct model){ family->model_type, .embedding_scale = 1, .logit_scale = 1, .weight_count = 1 };
    struct builder builder = { .model = model, .config = config, .checkpoint = checkpoint };
    family->describe(&builder);
    if (builder.fault.code) {
        *err = builder.fault;
        return -1;
    }
    *ret = TAKE(model);
    return 0;
}
