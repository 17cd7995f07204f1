#include "checkpoint/gguf/architecture.h"

#include <math.h>

enum { MAX_BLOCKS = 1024, MAX_SIZE = 1 << 30 };

/* Finds a layout that claims the file by its `also`. */
static bool find_variant(struct gguf_model *model, const struct gguf_layout *const *layouts, struct str name)
{
    for (; (model->layout = *layouts); layouts++) {
        for (size_t i = 0; i < COUNT(model->layout->also.architectures) && model->layout->also.architectures[i]; i++) {
            model->architecture = model->layout->also.architectures[i];
            if (str_equal(name, str_of(model->architecture)) && gguf_setting(model, model->layout->also.key))
                return true;
        }
    }
    return false;
}

static int find_layout(struct gguf_model *model, const struct gguf_layout *const *layouts, struct err *err)
{
    const struct gguf_header *header = &model->shards->header;
    struct str type = gguf_text(gguf_find(header, "general.type"), "model");
    struct str name = gguf_text(gguf_find(header, "general.architecture"), "");
    if (!str_is(type, "model"))
        return err_set(err, ERR_UNSUPPORTED,
                       "its general.type is \"%.*s\", so it is not a model; give the model's own file",
                       (int)MIN(str_valid_utf8(type), 40), type.at);
    if (find_variant(model, layouts, name))
        return 0;
    AUTO_BUF struct buf known = { 0 };
    for (; (model->layout = *layouts); layouts++) {
        for (size_t i = 0; i < COUNT(model->layout->architectures) && model->layout->architectures[i]; i++) {
            model->architecture = model->layout->architectures[i];
            if (str_is(name, model->architecture))
                return 0;
            buf_format(&known, "%s%s", known.size ? ", " : "", model->architecture);
        }
    }
    return err_set(err, ERR_UNSUPPORTED, "the architecture \"%.*s\" is not supported; in GGUF moed runs %s",
                   (int)MIN(str_valid_utf8(name), 80), name.at, known.at);
}

/* Each of these would give wrong answers if it were passed over. */
static void refuse_variants(struct gguf_model *model)
{
    if (gguf_number(gguf_setting(model, "attention.causal"), 0, 1) == 0)
        gguf_fail(model, ERR_UNSUPPORTED, "its attention is not causal, so it cannot write text");
    if (gguf_find(&model->shards->header, "prism.hadamard.version"))
        gguf_fail(model, ERR_UNSUPPORTED, "its weights are rotated by a Hadamard transform, which moed does not undo");
}

int gguf_model_of(const struct gguf_shards *shards, const struct gguf_layout *const *layouts, struct gguf_model *ret,
                  struct err *err)
{
    struct gguf_model model = { .shards = shards, .layers = 1 };
    if (find_layout(&model, layouts, err) < 0)
        return -1;
    model.all_layers = gguf_size(&model, "block_count", GGUF_REQUIRED);
    int layers = model.all_layers - gguf_size(&model, "nextn_predict_layers", 0);
    if (layers < 1 || model.all_layers > MAX_BLOCKS)
        gguf_fail(&model, ERR_BAD_CHECKPOINT, "%s.block_count gives %d layers, and must give from 1 to %d",
                  model.architecture, layers, MAX_BLOCKS);
    else
        model.layers = layers;

    model.heads = gguf_size(&model, "attention.head_count", GGUF_REQUIRED);
    int share = gguf_size(&model, "embedding_length", GGUF_REQUIRED) / MAX(model.heads, 1);
    model.head_dim = gguf_size(&model, "attention.key_length", share);
    model.v_head_dim = gguf_size(&model, "attention.value_length", share);
    refuse_variants(&model);
    if (model.fault.code)
        return err_copy(err, &model.fault);
    *ret = model;
    return 0;
}

const struct gguf_value *gguf_setting(const struct gguf_model *model, const char *key)
{
    AUTO_FREE char *whole = xformat("%s.%s", model->architecture, key);
    return gguf_find(&model->shards->header, whole);
}

int gguf_layer_size(struct gguf_model *model, const char *key, int layer, int fallback)
{
    const struct gguf_value *value = gguf_setting(model, key);
    if (!value && fallback != GGUF_REQUIRED)
        return fallback;
    double size = gguf_number(value, value && value->is_list ? layer : 0, NAN);
    if (size >= 0 && size <= MAX_SIZE && size == (int)size)
        return (int)size;
    if (!model->fault.code)
        err_write_damaged(&model->fault, "download or convert the model again", "%s.%s is %s", model->architecture, key,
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

bool gguf_layer_flag(const struct gguf_model *model, const char *key, int layer, bool fallback)
{
    const struct gguf_value *value = gguf_setting(model, key);
    return value && value->is_list ? gguf_number(value, layer, fallback) != 0 : fallback;
}

void gguf_set_sliding_layers(struct gguf_model *model, struct json_object *config, int period)
{
    static const char key[] = "attention.sliding_window_pattern";
    const struct gguf_value *value = gguf_setting(model, key);
    if (value && !value->is_list)
        period = gguf_size(model, key, period);
    struct json_object *types = json_add_array(config, "layer_types");
    for (int layer = 0; layer < model->layers; layer++) {
        bool slides = gguf_layer_flag(model, key, layer, period == 0 || (layer + 1) % period != 0);
        json_object_array_add(types, json_object_new_string(slides ? "sliding_attention" : "full_attention"));
    }
}

void gguf_set_recurrent_layers(struct gguf_model *model, struct json_object *config, const char *type)
{
    struct json_object *types = json_add_array(config, "layer_types");
    for (int layer = 0; layer < model->layers; layer++) {
        bool recurrent = gguf_layer_size(model, "attention.head_count_kv", layer, model->heads) == 0 ||
                         gguf_layer_has(model, layer, "ssm_conv1d.weight");
        json_object_array_add(types, json_object_new_string(recurrent ? type : "full_attention"));
    }
}

static const struct tensor *layer_tensor(const struct gguf_model *model, int layer, const char *name)
{
    AUTO_FREE char *whole = xformat("blk.%d.%s", layer, name);
    return gguf_shards_find(model->shards, whole);
}

void gguf_set_rows(const struct gguf_model *model, struct json_object *config, const char *key, const char *name)
{
    const struct tensor *tensor = NULL;
    for (int layer = 0; layer < model->layers && !tensor; layer++)
        tensor = layer_tensor(model, layer, name);
    if (tensor)
        json_set_integer(config, key, tensor->shape[0]);
}

bool gguf_layer_has(const struct gguf_model *model, int layer, const char *name)
{
    return layer_tensor(model, layer, name) != NULL;
}

bool gguf_any_layer_has(const struct gguf_model *model, const char *name)
{
    for (int layer = 0; layer < model->layers; layer++)
        if (gguf_layer_has(model, layer, name))
            return true;
    return false;
}
