/* Gemma 3: five layers in six have a sliding window, and a RoPE of their own. Its norms multiply by 1 + their weight.
 */
#include "models/builder/rope.h"
#include "models/gemma.h"

#include <math.h>

enum { SCALED_CONTEXT = 131072 };

struct decoder gemma_read(struct builder *builder, bool per_layer_config)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 131072,
                                                                             { .head_dim = 256 },
                                                                             .activation_key = "hidden_activation",
                                                                             .geglu = true,
                                                                             .per_layer_config = per_layer_config });
    decoder_use_post_norms(&decoder);
    decoder.head_norms = true;
    builder->model->embedding_scale = sqrtf((float)builder->model->hidden_size);
    builder->model->logit_softcap = config_positive_or_none(builder, "final_logit_softcapping");
    if (json_get(builder->config, "attn_logit_softcapping"))
        config_fail(builder, ERR_UNSUPPORTED, "attn_logit_softcapping is set, which is not supported");
    return decoder;
}

/* transformers 5 has a section for each kind of layer. Before that, rope_scaling applied only to full attention. */
struct rope gemma_rope(struct builder *builder, bool sliding, int head_dim)
{
    struct json_object *all = json_get(builder->config, "rope_parameters");
    struct json_object *section = json_get(all, sliding ? "sliding_attention" : "full_attention");
    if (section ? !json_is_object(section) : json_get(all, "rope_type") || json_get(all, "rope_theta"))
        config_refuse(builder, "rope_parameters", all, "an object with a section for each kind of layer");
    double theta = config_positive_in(builder, builder->config, sliding ? "rope_local_base_freq" : "rope_theta",
                                      sliding ? 1e4 : 1e6);
    theta = config_positive_in(builder, section, "rope_theta", theta);
    if (!sliding)
        section = json_get(builder->config, "rope_scaling") ?: section;
    return rope_from_section(builder, section, head_dim, theta, builder->model->context);
}

static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    const char *key = config_key(builder, "sliding_window_pattern", "_sliding_window_pattern");
    bool sliding = decoder_is_sliding(builder, layer, (layer + 1) % config_size(builder, key, 6, MAX_LAYERS) != 0);
    struct decoder own = *decoder;
    own.first_sliding = sliding ? 0 : MAX_LAYERS;
    own.attention.window = sliding ? config_size(builder, "sliding_window", REQUIRED, MAX_CONTEXT) : 0;
    own.attention.rope = gemma_rope(builder, sliding, own.attention.heads.head_dim);
    decoder_attention(builder, &own, layer, block);
}

static void describe_gemma3(struct builder *builder)
{
    struct decoder decoder = gemma_read(builder, false);
    decoder.attend = attend;
    decoder.attention.scale = 1 / sqrtf(config_positive(builder, "query_pre_attn_scalar", 256));
    builder->centered_norms = !config_flag(builder, GGUF_NORMS_INCLUDE_ONE, false);
    config_expect_flag(builder, "use_bidirectional_attention", false);
    decoder_build(builder, &decoder);
}

const struct gguf_key gemma_gguf_keys[] = {
    { "final_logit_softcapping", "final_logit_softcapping", GGUF_NUMBER },
    { "rope.freq_base_swa", "rope_local_base_freq", GGUF_NUMBER },
    { 0 },
};

/* Where a config had no such key, Ollama's first converters wrote a default that no published model has: a cap of 30 on
 * the logits of a text model, and a context of 8,192 for one with a tower. They wrote no rope.freq_base. */
static void undo_ollamas_defaults(struct gguf_model *model, struct json_object *config)
{
    enum { WRONG_CAP = 30, WRONG_CONTEXT = 8192 };
    if (gguf_setting(model, "rope.freq_base"))
        return;
    if (json_number(config, "final_logit_softcapping", 0) == WRONG_CAP)
        json_set(config, "final_logit_softcapping", NULL);
    if (gguf_setting(model, "vision.block_count") &&
        json_integer(config, "max_position_embeddings", 0) == WRONG_CONTEXT)
        json_set_integer(config, "max_position_embeddings", SCALED_CONTEXT);
}

/* Ollama's files name the two thetas otherwise, or not at all. Some also leave out the scaling, which every published
 * model with a context of 131,072 has. */
static void fix_ollamas_rope(struct gguf_model *model, struct json_object *config)
{
    enum { PUBLISHED_FACTOR = 8 };
    const struct gguf_value *global = gguf_setting(model, "rope.global.freq_base");
    const struct gguf_value *local = gguf_setting(model, "rope.local.freq_base");
    if (!gguf_setting(model, "rope.freq_base"))
        json_set_number(config, "rope_theta", gguf_number(global, 0, 1e6));
    if (local)
        json_set_number(config, "rope_local_base_freq", gguf_number(local, 0, NAN));
    bool from_ollama = global || local || gguf_setting(model, "mm.tokens_per_image") ||
                       gguf_setting(model, "vision.block_count") || !gguf_setting(model, "rope.freq_base");
    struct json_object *scaling = json_get(config, "rope_scaling");
    if (from_ollama && !json_get(scaling, "factor") &&
        json_integer(config, "max_position_embeddings", 0) >= SCALED_CONTEXT) {
        json_set_text(scaling, "rope_type", "linear");
        json_set_number(scaling, "factor", PUBLISHED_FACTOR);
    }
}

/* A GGUF does not store query_pre_attn_scalar. As in llama.cpp, it is the size of a head, except in the 27B. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    enum { LAYERS_OF_27B = 62 };
    int window = gguf_size(model, "attention.sliding_window", 0);
    int64_t share = json_integer(config, "hidden_size", 0) / MAX(model->heads, 1);
    json_set_integer(config, "query_pre_attn_scalar", model->layers == LAYERS_OF_27B ? share : model->head_dim);
    json_set_integer(config, "sliding_window", window);
    json_set_flag(config, GGUF_NORMS_INCLUDE_ONE, true);
    gguf_set_sliding_layers(model, config, window ? 6 : 1);
    undo_ollamas_defaults(model, config);
    fix_ollamas_rope(model, config);
}

const struct family family_gemma3 = {
    .model_types = { "gemma3", "gemma3_text" },
    // clang-format off
    .defaults = JSON_TEXT({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096, "tie_word_embeddings": true
    }),
    // clang-format on
    .describe = describe_gemma3,
    .gguf.architectures = { "gemma3" },
    .gguf.model_type = "gemma3",
    .gguf.no_space_prefix = true,
    .gguf.modules = { { "", gguf_post_norms },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "self_attn.", gguf_head_norms },
                      { "mlp.", gguf_mlp } },
    .gguf.keys = { gemma_gguf_keys },
    .gguf.fix_config = fix_config,
};
