/* Mistral and Ministral: Llama without biases, and with a sliding window. The window applies to every layer, unless the
 * config has layer_types. llama.cpp stores these models as `llama`, without the window.
 *
 * Mistral 3 wraps one of those, or Ministral 3, which scales its queries up as the position grows. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"
#include "models/builder/rope.h"

static void describe_mistral(struct builder *builder)
{
    struct decoder decoder =
        decoder_read(builder, (struct config_defaults){ .context = 131072, .heads.n_kv_heads = 8 });
    decoder.qkv_bias = decoder.out_bias = false; /* transformers ignores attention_bias */
    decoder.attention.window = config_size_or_none(builder, "sliding_window", 4096, MAX_CONTEXT);
    decoder_build(builder, &decoder);
}

const struct family family_mistral = {
    .model_types = { "mistral", "ministral" },
    .describe = describe_mistral,
};

static void describe_ministral3(struct builder *builder)
{
    // clang-format off
    AUTO(json_object) *usual = json_tokener_parse(JSON_TEXT({
        "type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1,
        "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1
    }));
    // clang-format on
    struct config_defaults defaults = { 262144, { .n_kv_heads = 8, .head_dim = 128 }, 1e-5, .rope = usual };
    struct decoder decoder = decoder_read(builder, defaults);
    decoder.qkv_bias = decoder.out_bias = false;
    decoder.attention.window = config_size_or_none(builder, "sliding_window", 0, MAX_CONTEXT);
    struct json_object *section = rope_section(builder) ?: usual;
    if (json_get(section, "llama_4_scaling_beta") && json_number(section, "llama_4_scaling_beta", 1) != 0) {
        double length = config_positive_in(builder, section, "original_max_position_embeddings", REQUIRED);
        decoder.attention.temperature_beta =
            (float)config_positive_in(builder, section, "llama_4_scaling_beta", REQUIRED);
        decoder.attention.temperature_length = (int)MIN(MAX(length, 1), MAX_CONTEXT);
    }
    decoder_build(builder, &decoder);
}

/* The model_type here is that of text_config. With none, transformers takes it for Mistral. */
static void describe_mistral3(struct builder *builder)
{
    const char *type = json_text(builder->config, "model_type", "mistral");
    if (strcmp(type, "ministral3") == 0)
        describe_ministral3(builder);
    else if (strcmp(type, "mistral") == 0 || strcmp(type, "ministral") == 0)
        describe_mistral(builder);
    else
        config_fail(builder, ERR_UNSUPPORTED, "text_config.model_type is \"%.40s\", which is not supported", type);
}

/* llama.cpp takes YaRN's mscale for 1, and stores mscale_all_dim. The rows after the first two are Ollama's. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    static const char *const keys[][2] = {
        { "rope.scaling.yarn_log_multiplier", "mscale_all_dim" },
        { "attention.temperature_scale", "llama_4_scaling_beta" },
        { "rope.scaling.mscale", "mscale" },
        { "rope.scaling.mscale_all_dim", "mscale_all_dim" },
        { "rope.scaling.beta_fast", "beta_fast" },
        { "rope.scaling.beta_slow", "beta_slow" },
        { "rope.scaling_beta", "llama_4_scaling_beta" },
    };
    struct json_object *section = json_get(config, "rope_scaling");
    json_set_number(section, "mscale", 1);
    for (size_t i = 0; i < COUNT(keys); i++)
        gguf_copy_number(model, keys[i][0], section, keys[i][1]);
}

const struct family family_mistral3 = {
    .model_types = { "mistral3", "ministral3" },
    // clang-format off
    .defaults = JSON_TEXT({
        "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
        "tie_word_embeddings": true
    }),
    // clang-format on
    .describe = describe_mistral3,
    .gguf.architectures = { "mistral3" },
    .gguf.model_type = "ministral3",
    .gguf.pretokenizer = "tekken",
    .gguf.modules = { { "", gguf_norms }, { "self_attn.", gguf_attention }, { "mlp.", gguf_mlp } },
    .gguf.permuted_qk = true,
    .gguf.fix_config = fix_config,
};
