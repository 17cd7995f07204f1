/* What the metadata leaves out is as llama.cpp takes it. Values are checked by the family, under transformers' keys. */
#include "checkpoint/gguf/config.h"

#include "base/file.h"

#include <math.h>

enum { ALL = ~0, MAX_DIVISORS = 1024, MAX_LISTED_ENDS = 8, MAX_SUPPRESSED = 1 << 20 };
enum { SIGMOID_ROUTED = GGUF_MIMO | GGUF_NEMOTRON_H };

/* Values that only change their key. */
static const struct copy {
    const char *from, *to;
    int families;
    enum { SIZE, REQUIRED_SIZE, NUMBER } kind;
} copies[] = {
    { "context_length", "max_position_embeddings", ALL, REQUIRED_SIZE },
    { "embedding_length", "hidden_size", ALL, REQUIRED_SIZE },
    { "feed_forward_length", "intermediate_size", ALL },
    { "attention.layer_norm_rms_epsilon", "rms_norm_eps", ALL, NUMBER },
    { "rope.freq_base", "rope_theta", ALL, NUMBER },
    { "expert_used_count", "num_experts_per_tok", ALL },
    { "expert_feed_forward_length", "moe_intermediate_size", ALL },
    { "attention.head_count_kv", "num_key_value_heads", ~GGUF_MIMO },
    { "expert_count", "num_local_experts", GGUF_GRANITE_MOE | GGUF_GPT_OSS | GGUF_QWEN3_MOE, REQUIRED_SIZE },
    { "attention.scale", "attention_multiplier", GGUF_GRANITE_MOE, NUMBER },
    { "embedding_scale", "embedding_multiplier", GGUF_GRANITE_MOE, NUMBER },
    { "residual_scale", "residual_multiplier", GGUF_GRANITE_MOE, NUMBER },
    { "logit_scale", "logits_scaling", GGUF_GRANITE_MOE, NUMBER },
    { "expert_feed_forward_length", "intermediate_size", GGUF_GPT_OSS },
    { "attention.sliding_window", "sliding_window", GGUF_GPT_OSS | GGUF_MIMO, REQUIRED_SIZE },
    { "expert_count", "n_routed_experts", SIGMOID_ROUTED },
    { "expert_group_count", "n_group", SIGMOID_ROUTED },
    { "expert_group_used_count", "topk_group", SIGMOID_ROUTED },
    { "expert_weights_scale", "routed_scaling_factor", SIGMOID_ROUTED, NUMBER },
    { "rope.freq_base_swa", "swa_rope_theta", GGUF_MIMO, NUMBER },
    { "attention.value_scale", "attention_value_scale", GGUF_MIMO, NUMBER },
    { "attention.layer_norm_epsilon", "layer_norm_epsilon", GGUF_NEMOTRON_H, NUMBER },
    { "attention.layer_norm_rms_epsilon", "layer_norm_epsilon", GGUF_NEMOTRON_H, NUMBER },
    { "ssm.conv_kernel", "conv_kernel", GGUF_NEMOTRON_H, REQUIRED_SIZE },
    { "ssm.state_size", "ssm_state_size", GGUF_NEMOTRON_H, REQUIRED_SIZE },
    { "ssm.group_count", "n_groups", GGUF_NEMOTRON_H, REQUIRED_SIZE },
    { "ssm.time_step_rank", "mamba_num_heads", GGUF_NEMOTRON_H, REQUIRED_SIZE },
    { "expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size", GGUF_NEMOTRON_H },
    { "moe_latent_size", "moe_latent_size", GGUF_NEMOTRON_H },
};

/* Zero stands for none. */
static void copy_number(const struct gguf_model *model, const char *from, struct json_object *object, const char *to)
{
    const struct gguf_value *value = gguf_setting(model, from);
    if (value && gguf_number(value, 0, NAN) != 0)
        json_set_number(object, to, gguf_number(value, 0, NAN));
}

static void copy_values(struct gguf_model *model, struct json_object *config)
{
    for (const struct copy *copy = copies; copy < copies + COUNT(copies); copy++) {
        if (!(copy->families & model->family))
            continue;
        int size = copy->kind == NUMBER ? 0 : gguf_size(model, copy->from, copy->kind == SIZE ? 0 : GGUF_REQUIRED);
        if (copy->kind == NUMBER)
            copy_number(model, copy->from, config, copy->to);
        else if (size || copy->kind == REQUIRED_SIZE)
            json_set_integer(config, copy->to, size);
    }
}

static bool any_layer_has(const struct gguf_model *model, const char *name)
{
    for (int layer = 0; layer < model->layers; layer++)
        if (gguf_layer_has(model, layer, name))
            return true;
    return false;
}

/* Llama 3's scaling is stored as what it does to each frequency. */
static void add_divisors(struct gguf_model *model, struct json_object *section)
{
    const struct tensor *tensor = gguf_parts_find(model->parts, "rope_freqs.weight");
    if (!tensor || !model->parts->has_data)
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
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < tensor->size / sizeof *divisors; i++)
        json_object_array_add(list, json_object_new_double(divisors[i]));
    json_set(section, "frequency_divisors", list);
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
        copy_number(model, keys[i][0], section, keys[i][1]);
    struct str type =
        gguf_text(gguf_setting(model, "rope.scaling.type"), json_get(section, "factor") ? "linear" : "none");
    json_set(section, "rope_type", json_from_str(str_equal(type, str_of("none")) ? str_of("default") : type));
    /* Older files do not say, and gpt-oss was published without. */
    json_set_flag(section, "truncate",
                  gguf_number(gguf_setting(model, "rope.scaling.yarn_truncate"), 0, model->family != GGUF_GPT_OSS) !=
                      0);
    if (gguf_number(gguf_setting(model, "rope.scaling.attn_factor"), 0, 1) != 1)
        gguf_fail(model, ERR_UNSUPPORTED, "%s.rope.scaling.attn_factor is not supported", model->architecture);
    add_divisors(model, section);
    return section;
}

static void add_rope(struct gguf_model *model, struct json_object *config)
{
    json_set(config, "rope_scaling", rope_scaling(model));
    int turned = gguf_size(model, "rope.dimension_count", model->head_dim);
    if (model->family == GGUF_MIMO && turned < model->head_dim) /* the family rounds down */
        json_set_number(config, "partial_rotary_factor", (turned + 0.5) / model->head_dim);
    else if (turned == model->head_dim)
        json_set_number(config, "partial_rotary_factor", 1);
    else
        gguf_fail(model, ERR_UNSUPPORTED, "%s.rope.dimension_count is %d for heads of %d, which is not supported",
                  model->architecture, turned, model->head_dim);
}

static void add_mimo(struct gguf_model *model, struct json_object *config)
{
    struct json_object *sliding = json_object_new_array(), *sparse = json_object_new_array();
    for (int layer = 0; layer < model->layers; layer++) {
        bool slides = gguf_layer_size(model, "attention.sliding_window_pattern", layer, GGUF_REQUIRED);
        json_object_array_add(sliding, json_object_new_int(slides));
        json_object_array_add(sparse, json_object_new_int(gguf_layer_has(model, layer, "ffn_gate_inp.weight")));
        json_set_integer(config, slides ? "swa_num_key_value_heads" : "num_key_value_heads",
                         gguf_layer_size(model, "attention.head_count_kv", layer, model->heads));
        const char *sinks = slides ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias";
        json_set_flag(config, sinks,
                      json_flag(config, sinks, false) || gguf_layer_has(model, layer, "attn_sinks.weight"));
    }
    json_set(config, "hybrid_layer_pattern", sliding);
    json_set(config, "moe_layer_freq", sparse);
}

/* A layer's kind shows in which of its sizes are zero. */
static void add_nemotron_h(struct gguf_model *model, struct json_object *config)
{
    AUTO_BUF struct buf pattern = { 0 };
    for (int layer = 0; layer < model->layers; layer++) {
        if (gguf_layer_size(model, "feed_forward_length", layer, GGUF_REQUIRED))
            buf_add(&pattern, str_of(json_get(config, "n_routed_experts") ? "E" : "-"));
        else
            buf_add(&pattern,
                    str_of(gguf_layer_size(model, "attention.head_count_kv", layer, GGUF_REQUIRED) ? "*" : "M"));
    }
    json_set_text(config, "hybrid_override_pattern", pattern.at);
    json_set_integer(config, "mamba_head_dim",
                     gguf_size(model, "ssm.inner_size", GGUF_REQUIRED) /
                         MAX(json_integer(config, "mamba_num_heads", 1), 1));
    json_set_flag(config, "use_conv_bias", any_layer_has(model, "ssm_conv1d.bias"));
    json_set_flag(config, "norm_topk_prob", gguf_number(gguf_setting(model, "expert_weights_norm"), 0, 0) != 0);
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
    const struct tensor *embedding = gguf_parts_find(model->parts, "token_embd.weight");
    if (!embedding)
        gguf_fail(model, ERR_BAD_CHECKPOINT, "it lacks the tensor token_embd.weight, so it is not a whole model");
    json_set_text(config, "model_type", model->model_type);
    json_set_integer(config, "vocab_size", embedding ? embedding->shape[0] : 0);
    json_set_integer(config, "num_hidden_layers", model->layers);
    json_set_integer(config, "num_attention_heads", model->heads);
    json_set_integer(config, "head_dim", model->head_dim);
    json_set_integer(config, "v_head_dim", model->v_head_dim);
    json_set(config, "eos_token_id", end_tokens(&model->parts->header));
    json_set_flag(config, "tie_word_embeddings", !gguf_parts_find(model->parts, "output.weight"));
    json_set_flag(config, "attention_bias",
                  any_layer_has(model, "attn_q.bias") || any_layer_has(model, "attn_qkv.bias") ||
                      any_layer_has(model, "attn_output.bias"));
    json_set_flag(config, "mlp_bias", any_layer_has(model, "ffn_up.bias"));

    /* Where llama.cpp's default is not transformers'. */
    json_set_flag(config, "norm_topk_prob", true);
    json_set_number(config, "rope_theta", 10000);
    json_set_number(config, "attention_value_scale", 1);
    json_set_number(config, "attention_multiplier", 1 / sqrt(MAX(model->head_dim, 1)));

    copy_values(model, config);
    if (model->family == GGUF_NEMOTRON_H)
        add_nemotron_h(model, config);
    else
        add_rope(model, config);
    if (model->family == GGUF_MIMO)
        add_mimo(model, config);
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
    struct json_object *config = json_object_new_object(), *suppressed = json_object_new_array();
    const struct gguf_value *ids = gguf_find(header, "tokenizer.ggml.suppress_tokens");
    for (size_t i = 0; ids && i < MIN(ids->count, MAX_SUPPRESSED); i++) {
        double id = gguf_number(ids, i, -1);
        if (id >= 0 && id <= INT32_MAX)
            json_object_array_add(suppressed, json_object_new_int((int32_t)id));
    }
    json_set(config, "suppress_tokens", suppressed);
    json_set_integer(config, "penalty_last_n", 64); /* llama.cpp's default, which a file's penalty is meant for */
    for (size_t i = 0; i < COUNT(keys); i++)
        if (gguf_find(header, keys[i][0]))
            json_set_number(config, keys[i][1], gguf_number(gguf_find(header, keys[i][0]), 0, NAN));
    return config;
}
