#include "checkpoint/gguf/architecture.h"

#include <math.h>

enum { MAX_BLOCKS = 1024, MAX_SIZE = 1 << 30 };

static const struct architecture {
    const char *name, *model_type;
    enum gguf_family family;
} architectures[] = {
    { "gpt-oss", "gpt_oss", GGUF_GPT_OSS },
    { "granitemoe", "granitemoe", GGUF_GRANITE_MOE },
    { "llama", "llama", GGUF_LLAMA },
    { "mimo2", "mimo_v2", GGUF_MIMO },
    { "nemotron_h", "nemotron_h", GGUF_NEMOTRON_H },
    { "nemotron_h_moe", "nemotron_h", GGUF_NEMOTRON_H },
    { "qwen2", "qwen2", GGUF_QWEN2 },
    { "qwen3", "qwen3", GGUF_QWEN3 },
    { "qwen3moe", "qwen3_moe", GGUF_QWEN3_MOE },
};

static const struct architecture *find_architecture(const struct gguf_header *header, struct err *err)
{
    struct str type = gguf_text(gguf_find(header, "general.type"), "model");
    struct str name = gguf_text(gguf_find(header, "general.architecture"), "");
    if (!str_equal(type, str_of("model"))) {
        err_write(err, ERR_UNSUPPORTED, "its general.type is \"%.*s\", so it is not a model; give the model's own file",
                  (int)MIN(str_valid_utf8(type), 40), type.at);
        return NULL;
    }
    if (str_equal(name, str_of("gptoss"))) {
        err_write(err, ERR_UNSUPPORTED,
                  "it is gpt-oss in Ollama's own layout, which moed does not read; use hf.co/ggml-org/gpt-oss-20b-GGUF "
                  "or another file for llama.cpp");
        return NULL;
    }
    AUTO_BUF struct buf known = { 0 };
    for (size_t i = 0; i < COUNT(architectures); i++) {
        if (str_equal(name, str_of(architectures[i].name)))
            return &architectures[i];
        buf_format(&known, "%s%s", i ? ", " : "", architectures[i].name);
    }
    err_write(err, ERR_UNSUPPORTED, "the architecture \"%.*s\" is not supported; in GGUF moed runs %s",
              (int)MIN(str_valid_utf8(name), 80), name.at, known.at);
    return NULL;
}

/* Each of these would give wrong answers if it were passed over. */
static void refuse_variants(struct gguf_model *model)
{
    if (model->family == GGUF_LLAMA && gguf_size(model, "expert_count", 0) > 0)
        gguf_fail(model, ERR_UNSUPPORTED, "it is a llama with experts, as Mixtral is, which moed does not run");
    if (gguf_number(gguf_setting(model, "attention.causal"), 0, 1) == 0)
        gguf_fail(model, ERR_UNSUPPORTED, "its attention is not causal, so it cannot write text");
    if (gguf_find(&model->parts->header, "prism.hadamard.version"))
        gguf_fail(model, ERR_UNSUPPORTED, "its weights are rotated by a Hadamard transform, which moed does not undo");
}

int gguf_model_of(const struct gguf_parts *parts, struct gguf_model *ret, struct err *err)
{
    const struct architecture *known = find_architecture(&parts->header, err);
    if (!known)
        return -1;
    struct gguf_model model = { parts, known->name, known->model_type, known->family, .layers = 1 };
    model.all_layers = gguf_size(&model, "block_count", GGUF_REQUIRED);
    int layers = model.all_layers - gguf_size(&model, "nextn_predict_layers", 0);
    if (layers < 1 || model.all_layers > MAX_BLOCKS)
        gguf_fail(&model, ERR_BAD_CHECKPOINT, "%s.block_count gives %d layers, and must give from 1 to %d", known->name,
                  layers, MAX_BLOCKS);
    else
        model.layers = layers;

    model.heads = gguf_size(&model, "attention.head_count", GGUF_REQUIRED);
    int share = gguf_size(&model, "embedding_length", GGUF_REQUIRED) / MAX(model.heads, 1);
    model.head_dim = gguf_size(&model, "attention.key_length", share);
    model.v_head_dim = gguf_size(&model, "attention.value_length", share);
    refuse_variants(&model);
    if (model.fault.code) {
        *err = model.fault;
        return -1;
    }
    *ret = model;
    return 0;
}

const struct gguf_value *gguf_setting(const struct gguf_model *model, const char *key)
{
    AUTO_FREE char *whole = xformat("%s.%s", model->architecture, key);
    return gguf_find(&model->parts->header, whole);
}

int gguf_layer_size(struct gguf_model *model, const char *key, int layer, int fallback)
{
    const struct gguf_value *value = gguf_setting(model, key);
    if (!value && fallback != GGUF_REQUIRED)
        return fallback;
    double size = gguf_number(value, value && value->is_list ? layer : 0, NAN);
    if (size >= 0 && size <= MAX_SIZE && size == (int)size)
        return (int)size;
    gguf_fail(model, ERR_BAD_CHECKPOINT, "%s.%s is %s; download or convert the model again", model->architecture, key,
              value ? "not a whole number for each layer" : "missing");
    return 0;
}

int gguf_size(struct gguf_model *model, const char *key, int fallback)
{
    int common = 0;
    for (int layer = 0; layer < model->layers; layer++) {
        int size = gguf_layer_size(model, key, layer, fallback);
        if (size && common && size != common)
            gguf_fail(model, ERR_UNSUPPORTED, "%s.%s differs between layers, which is not supported",
                      model->architecture, key);
        common = size ?: common;
    }
    return common;
}

bool gguf_layer_has(const struct gguf_model *model, int layer, const char *name)
{
    AUTO_FREE char *whole = xformat("blk.%d.%s", layer, name);
    return gguf_parts_find(model->parts, whole) != NULL;
}
