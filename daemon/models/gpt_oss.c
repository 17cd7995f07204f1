/* gpt-oss: biases throughout, a sink for each head, a window in every other layer, and experts with a clamped SwiGLU.
 */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"

static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    struct decoder own = *decoder;
    own.first_sliding = layer % 2 ? MAX_LAYERS : 0;
    decoder_attention(builder, &own, layer, block);
    block->attention.sinks = builder_vector(builder, "sinks", block->attention.heads.n_heads, 1);
}

static void feed_forward(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)decoder, (void)layer;
    const char *count_key = config_key(builder, "num_local_experts", "num_experts");
    const char *limit_key = config_key(builder, "swiglu_limit", "mlp_activations_limit");
    struct moe *moe = &block->moe;
    block->mixer = MIXER_MOE;
    *moe = config_read_moe(builder, count_key, "intermediate_size", 128, 4);
    moe->activation = (struct activation){ ACTIVATION_CLAMPED, config_positive(builder, "swiglu_alpha", 1.702),
                                           config_positive(builder, limit_key, 7) };
    moe->biased = true;
    build_experts(builder, moe, true);
    build_router(builder, moe, builder_either(builder, "router", "router.linear"), true);
}

static void describe_gpt_oss(struct builder *builder)
{
    AUTO(json_object) *yarn = json_tokener_parse("{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false}");
    struct decoder decoder = decoder_read(
        builder, (struct config_defaults){
                     131072, { .head_dim = 64 }, .epsilon = 1e-5, .theta = 150000, yarn, .trained = 4096 });
    decoder.qkv_bias = decoder.out_bias = config_flag(builder, "attention_bias", true);
    decoder.attention.window = config_size(builder, "sliding_window", 128, MAX_CONTEXT);
    decoder.attend = attend;
    decoder.feed_forward = feed_forward;
    decoder_build(builder, &decoder);
    /* OpenAI asks for these in the gpt-oss repository's README, and its checkpoints state none. */
    builder->model->advice = (struct sampling_advice){ .temperature = 1, .top_p = 1 };
}

static const struct gguf_key keys[] = {
    { "expert_count", "num_local_experts", GGUF_REQUIRED_SIZE },
    { "expert_feed_forward_length", "intermediate_size" },
    { "attention.sliding_window", "sliding_window", GGUF_REQUIRED_SIZE },
    { 0 },
};

static const struct gguf_name names[] = {
    { "attn_norm.", "input_layernorm." },
    { "post_attention_norm.", "post_attention_layernorm." },
    { "attn_sinks.weight", "self_attn.sinks" },
    { "ffn_gate_inp.", "mlp.router.", .biased = true },
    /* Ollama's names. */
    { "ffn_norm.", "post_attention_layernorm." },
    { "attn_sinks", "self_attn.sinks" },
    { "attn_out.", "self_attn.o_proj.", .biased = true },
    { "ffn_gate_up_exps.", "mlp.experts.gate_up_proj.", .biased = true },
    { 0 },
};

/* Older files do not say whether YaRN's bounds are rounded, and gpt-oss was published without that.
 * Ollama's, which are `gptoss`, do not say that the scaling is YaRN. Only they keep the rows of gate and up
 * interleaved. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    struct json_object *section = json_get(config, "rope_scaling");
    if (!gguf_setting(model, "rope.scaling.yarn_truncate"))
        json_set_flag(section, "truncate", false);
    if (!gguf_setting(model, "rope.scaling.type") && json_get(section, "factor"))
        json_set_text(section, "rope_type", "yarn");
    if (strcmp(model->architecture, "gptoss") != 0 && gguf_any_layer_has(model, "ffn_gate_up_exps.weight"))
        gguf_fail(model, ERR_UNSUPPORTED, "it is a gpt-oss with ffn_gate_up_exps; convert it without fusing those");
}

const struct family family_gpt_oss = {
    .model_types = { "gpt_oss" },
    .describe = describe_gpt_oss,
    .gguf.architectures = { "gpt-oss", "gptoss" },
    .gguf.model_type = "gpt_oss",
    .gguf.pretokenizer = "gpt-4o",
    .gguf.modules = { { "", names, .biased = true },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "mlp.", gguf_experts, .biased = true } },
    .gguf.keys = { keys },
    .gguf.fix_config = fix_config,
};
