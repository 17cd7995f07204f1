/* What the metadata leaves out is as llama.cpp takes it. Values are checked by the family, under transformers' keys. */
#include "checkpoint/gguf/architecture.h"

#include "base/file.h"

#include <math.h>

enum { MAX_DIVISORS = 1024, MAX_LISTED_ENDS = 8, MAX_SUPPRESSED = 1 << 20 };

static const struct gguf_key common_keys[] = {
    { "context_length", "max_position_embeddings", GGUF_REQUIRED_SIZE },
    { "embedding_length", "hidden_size", GGUF_REQUIRED_SIZE },
    { "feed_forward_length", "intermediate_size" },
    { "attention.layer_norm_rms_epsilon", "rms_norm_eps", GGUF_NUMBER },
    { "rope.freq_base", "rope_theta", GGUF_NUMBER },
    { "expert_used_count", "num_experts_per_tok" },
    { "expert_feed_forward_length", "moe_intermediate_size" },
    { "attention.head_count_kv", "num_key_value_heads" },
    { 0 },
};

void gguf_copy_number(const struct gguf_model *model, const char *from, struct json_object *object, const char *to)
{
    const struct gguf_value *value = gguf_setting(model, from);
    if (value && gguf_number(value, 0, NAN) != 0)
        json_set_number(object, to, gguf_number(value, 0, NAN));
}

static bool is_replaced(const struct gguf_layout *layout, const struct gguf_key *common)
{
    for (size_t i = 0; i < COUNT(layout->keys); i++)
        for (const struct gguf_key *key = layout->keys[i]; key && key->from; key++)
            if (strcmp(key->from, common->from) == 0)
                return true;
    return false;
}

static void copy_keys(struct gguf_model *model, const struct gguf_key *keys, struct json_object *config)
{
    for (const struct gguf_key *key = keys; key && key->from; key++) {
        if (!key->to || (keys == common_keys && is_replaced(model->layout, key)))
            continue;
        int size =
            key->kind == GGUF_NUMBER ? 0 : gguf_size(model, key->from, key->kind == GGUF_SIZE ? 0 : GGUF_REQUIRED);
        if (key->kind == GGUF_NUMBER)
            gguf_copy_number(model, key->from, config, key->to);
        else if (size || key->kind == GGUF_REQUIRED_SIZE)
            json_set_integer(config, key->to, size);
    }
}

/* Llama 3's scaling is stored as what it does to each frequency. */
static void add_divisors(struct gguf_model *model, struct json_object *section)
{
    const struct tensor *tensor = gguf_shards_find(model->shards, "rope_freqs.weight");
    if (!tensor || !model->shards->has_data)
        return;
    float divisors[MAX_DIVISORS];
    struct err err;
    if (strcmp(tensor->dtype, "F32") != 0 || tensor->size > sizeof divisors) {
        gguf_fail(model, ERR_BAD_CHECKPOINT, "tensor %s is not a short list of F32; convert the model again",
                  tensor->name);
        return;
    }
    if (file_read_at(tensor->fd, divisors, tensor->size, tensor->offset, &err) < 0) {
        gguf_fail(model, err.code, "%s", err.msg);
        return;
    }
    struct json_object *list = json_add_array(section, "frequency_divisors");
    for (size_t i = 0; i < tensor->size / sizeof *divisors; i++)
        json_object_array_add(list, json_object_new_double(divisors[i]));
}

static struct json_object *rope_scaling(struct gguf_model *model)
{
    static const char *const keys[][2] = {
        { "rope.scale_linear", "factor" },
        { "rope.scaling.factor", "factor" },
        { "rope.scaling.original_context_length", "original_max_position_embeddings" },
        { "rope.scaling.yarn_attn_factor", "attention_factor" },
        { "rope.scaling.yarn_beta_fast", "beta_fast" },
        { "rope.scaling.yarn_beta_slow", "beta_slow" },
    };
    struct json_object *section = json_object_new_object();
    for (size_t i = 0; i < COUNT(keys); i++)
        gguf_copy_number(model, keys[i][0], section, keys[i][1]);
    struct str type =
        gguf_text(gguf_setting(model, "rope.scaling.type"), json_get(section, "factor") ? "linear" : "none");
    json_set(section, "rope_type", json_from_str(!type.size || str_is(type, "none") ? str_of("default") : type));
    json_set_flag(section, "truncate", gguf_number(gguf_setting(model, "rope.scaling.yarn_truncate"), 0, 1) != 0);
    if (gguf_number(gguf_setting(model, "rope.scaling.attn_factor"), 0, 1) != 1)
        gguf_fail(model, ERR_UNSUPPORTED, "%s.rope.scaling.attn_factor is not supported", model->architecture);
    add_divisors(model, section);
    return section;
}

static void add_rope(struct gguf_model *model, struct json_object *config)
{
    json_set(config, "rope_scaling", rope_scaling(model));
    int rope_size = gguf_size(model, "rope.dimension_count", model->head_dim);
    if (model->layout->partial_rope && rope_size < model->head_dim) /* the family rounds down */
        json_set_number(config, "partial_rotary_factor", (rope_size + 0.5) / model->head_dim);
    else if (rope_size == model->head_dim)
        json_set_number(config, "partial_rotary_factor", 1);
    else
        gguf_fail(model, ERR_UNSUPPORTED, "%s.rope.dimension_count is %d for heads of %d, which is not supported",
                  model->architecture, rope_size, model->head_dim);
}

/* Not generation_config.json's, which would be taken for the whole list. The last key is of Ollama's converter. */
static struct json_object *end_tokens(const struct gguf_header *header)
{
    static const char *const keys[] = { "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                        "tokenizer.ggml.eom_token_id", "tokenizer.ggml.eos_token_ids" };
    struct json_object *ids = json_object_new_array();
    for (size_t i = 0; i < COUNT(keys); i++) {
        const struct gguf_value *value = gguf_find(header, keys[i]);
        for (size_t at = 0; at < MAX_LISTED_ENDS; at++) {
            double id = gguf_number(value, at, -1);
            if (id >= 0 && id <= INT32_MAX)
                json_object_array_add(ids, json_object_new_int((int32_t)id));
        }
    }
    return ids;
}

struct json_object *gguf_config(struct gguf_model *model)
{
    struct json_object *config = json_object_new_object();
    const struct tensor *embedding = gguf_shards_find(model->shards, "token_embd.weight");
    if (!embedding)
        gguf_fail(model, ERR_BAD_CHECKPOINT, "it lacks the tensor token_embd.weight, so it is not a whole model");
    json_set_text(config, "model_type", model->layout->model_type);
    json_set_integer(config, "vocab_size", embedding ? embedding->shape[0] : 0);
    json_set_integer(config, "num_hidden_layers", model->layers);
    json_set_integer(config, "num_attention_heads", model->heads);
    json_set_integer(config, "head_dim", model->head_dim);
    json_set_integer(config, "v_head_dim", model->v_head_dim);
    json_set(config, "eos_token_id", end_tokens(&model->shards->header));
    json_set_flag(config, "tie_word_embeddings", !gguf_shards_find(model->shards, "output.weight"));
    json_set_flag(config, "attention_bias",
                  gguf_any_layer_has(model, "attn_q.bias") || gguf_any_layer_has(model, "attn_qkv.bias") ||
                      gguf_any_layer_has(model, "attn_output.bias"));
    json_set_flag(config, "mlp_bias", gguf_any_layer_has(model, "ffn_up.bias"));

    /* Where llama.cpp's default is not transformers'. */
    json_set_flag(config, "norm_topk_prob", true);
    json_set_number(config, "rope_theta", 10000);
    json_set_number(config, "attention_value_scale", 1);
    json_set_number(config, "attention_multiplier", 1 / sqrt(MAX(model->head_dim, 1)));

    const struct gguf_layout *layout = model->layout;
    copy_keys(model, common_keys, config);
    for (size_t i = 0; i < COUNT(layout->keys); i++)
        copy_keys(model, layout->keys[i], config);
    if (!layout->no_rope)
        add_rope(model, config);
    if (layout->fix_config)
        layout->fix_config(model, config);
    return config;
}

struct json_object *gguf_generation_config(const struct gguf_header *header)
{
    static const char *const keys[][2] = {
        { "general.sampling.temp", "temperature" },
        { "general.sampling.top_k", "top_k" },
        { "general.sampling.top_p", "top_p" },
        { "general.sampling.min_p", "min_p" },
        { "general.sampling.penalty_repeat", "repetition_penalty" },
        { "general.sampling.penalty_last_n", "penalty_last_n" },
    };
    struct json_object *config = json_object_new_object(), *suppressed = json_add_array(config, "suppress_tokens");
    const struct gguf_value *ids = gguf_find(header, "tokenizer.ggml.suppress_tokens");
    for (size_t i = 0; ids && i < MIN(ids->count, MAX_SUPPRESSED); i++) {
        double id = gguf_number(ids, i, -1);
        if (id >= 0 && id <= INT32_MAX)
            json_object_array_add(suppressed, json_object_new_int((int32_t)id));
    }
    json_set_integer(config, "penalty_last_n", 64); /* llama.cpp's default, which a file's penalty is meant for */
    for (size_t i = 0; i < COUNT(keys); i++)
        if (gguf_find(header, keys[i][0]))
            json_set_number(config, keys[i][1], gguf_number(gguf_find(header, keys[i][0]), 0, NAN));
    return config;
}
