/* LFM2 and LFM2.5, dense or with experts: most layers have a gated short convolution in place of attention. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"

static struct short_conv build_short_conv(struct builder *builder)
{
    int size = builder->model->hidden_size;
    bool biased = config_flag(builder, "conv_bias", false);
    struct short_conv conv = { { size, config_read_taps(builder, "conv_L_cache"), 1 } };
    conv.in = builder_linear(builder, "in_proj", 3 * size, size, biased);
    conv.out = builder_linear(builder, "out_proj", size, size, biased);
    conv.kernel = builder_vector(builder, "conv.weight", size, conv.shape.taps);
    if (biased)
        conv.kernel_bias = builder_vector(builder, "conv.bias", size, 1);
    return conv;
}

/* The first configs have full_attn_idxs in place of layer_types. */
static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    bool listed = !json_get(builder->config, "full_attn_idxs") || config_lists(builder, "full_attn_idxs", layer);
    if (decoder_layer_is(builder, "layer_types", layer, "conv", "full_attention", !listed)) {
        decoder_enter(builder, decoder, layer, "conv");
        block->mixer = MIXER_SHORT_CONV;
        block->conv = build_short_conv(builder);
        return;
    }
    struct attention *attention = &block->attention;
    block->mixer = MIXER_ATTENTION;
    *attention = decoder->attention;
    build_attention(builder, attention, false, false);
    attention->q_norm = builder_norm(builder, "q_layernorm", attention->heads.head_dim, decoder->epsilon);
    attention->k_norm = builder_norm(builder, "k_layernorm", attention->heads.head_dim, decoder->epsilon);
}

static int read_mlp_width(struct builder *builder)
{
    int width = config_size(builder, config_key(builder, "block_ff_dim", "intermediate_size"), REQUIRED, MAX_WIDTH);
    if (!config_flag(builder, "block_auto_adjust_ff_dim", false))
        return width;
    width = MAX(2 * width / 3, 1);
    if (!json_get(builder->config, "block_ffn_dim_multiplier"))
        return width;
    double scaled = width * config_positive_in(builder, builder->config, "block_ffn_dim_multiplier", 1);
    int multiple = config_size(builder, "block_multiple_of", 256, MAX_WIDTH);
    return roundup((int)MIN(MAX(scaled, 1), MAX_WIDTH), multiple);
}

/* As published, the gate is w1, up is w3 and down is w2. */
static void mlp(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)layer;
    int width = read_mlp_width(builder), size = builder->model->hidden_size;
    block->mixer = MIXER_MLP;
    block->mlp = (struct mlp){ width, decoder->activation };
    block->mlp.gate = builder_linear(builder, builder_either(builder, "w1", "gate_proj"), width, size, false);
    block->mlp.up = builder_linear(builder, builder_either(builder, "w3", "up_proj"), width, size, false);
    block->mlp.down = builder_linear(builder, builder_either(builder, "w2", "down_proj"), size, width, false);
}

static void mlp_or_experts(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    if (layer < config_size_or_none(builder, "num_dense_layers", 2, MAX_LAYERS)) {
        mlp(builder, decoder, layer, block);
        return;
    }
    struct moe *moe = &block->moe;
    block->mixer = MIXER_MOE;
    *moe = config_read_moe(builder, "num_experts", "moe_intermediate_size", 32, 4);
    moe->routing.sigmoid = true;
    moe->routing.normalize = config_flag(builder, "norm_topk_prob", true);
    moe->routing.scale = config_positive(builder, "routed_scaling_factor", 1);
    build_experts(builder, moe, false);
    build_router(builder, moe, "gate", false);
    if (config_flag(builder, "use_expert_bias", true))
        moe->score_bias = builder_vector(builder, "expert_bias", moe->count, 1);
}

static void describe(struct builder *builder, decoder_fn *feed_forward)
{
    json_share(builder->config, "tie_word_embeddings", builder->config,
               config_key(builder, "tie_embedding", "tie_word_embeddings"));
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 128000, .theta = 1e6 });
    decoder.epsilon = config_positive(builder, "norm_eps", 1e-5);
    decoder.attend = attend;
    decoder.feed_forward = feed_forward;
    decoder.feed_forward_name = "feed_forward";
    decoder.norms[FIRST_BLOCK] = "operator_norm";
    decoder.norms[SECOND_BLOCK] = "ffn_norm";
    decoder.final_norm = "embedding_norm";
    config_expect_flag(builder, "block_use_swiglu", true);
    decoder_build(builder, &decoder);
}

static void describe_lfm2(struct builder *builder)
{
    describe(builder, mlp);
}

static void describe_lfm2_moe(struct builder *builder)
{
    describe(builder, mlp_or_experts);
}

static const struct gguf_key keys[] = {
    { "attention.layer_norm_rms_epsilon", "norm_eps", GGUF_NUMBER },
    { "shortconv.l_cache", "conv_L_cache", GGUF_REQUIRED_SIZE },
    { "expert_count", "num_experts" },
    { "expert_weights_scale", "routed_scaling_factor", GGUF_NUMBER },
    { 0 },
};

static const struct gguf_name layer_names[] = {
    { "attn_norm.", "operator_norm." },
    { "ffn_norm.", "ffn_norm." },
    { "attn_q_norm.", "self_attn.q_layernorm." },
    { "attn_k_norm.", "self_attn.k_layernorm." },
    { "shortconv.conv.", "conv.conv.", .biased = true },
    { "shortconv.in_proj.", "conv.in_proj.", .biased = true },
    { "shortconv.out_proj.", "conv.out_proj.", .biased = true },
    { "exp_probs_b.bias", "feed_forward.expert_bias" },
    { 0 },
};

static const struct gguf_name outer[] = {
    { "token_embd_norm.weight", "model.embedding_norm.weight" },
    { "output_norm.weight", "model.embedding_norm.weight" }, /* Ollama's name in its first files */
    { 0 },
};

/* The MLP's width is taken from its matrix, since Ollama's first files state it as it is before the adjustment. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    gguf_set_recurrent_layers(model, config, "conv");
    gguf_set_rows(model, config, "intermediate_size", "ffn_gate.weight");
    json_set_flag(config, "block_auto_adjust_ff_dim", false);
    json_set_flag(config, "conv_bias", gguf_any_layer_has(model, "shortconv.conv.bias"));
    json_set_flag(config, "use_expert_bias", gguf_any_layer_has(model, "exp_probs_b.bias"));
    json_set_integer(config, "num_dense_layers", gguf_size(model, "leading_dense_block_count", 0));
    if (gguf_size(model, "attention.sliding_window", 0))
        gguf_fail(model, ERR_UNSUPPORTED, "%s.attention.sliding_window is not supported", model->architecture);
}

#define GGUF_LAYOUT(architecture, type)                                            \
    {                                                                              \
        .architectures = { architecture }, .model_type = (type), .keys = { keys }, \
        .modules = { { "", layer_names, .biased = true },                          \
                     { "self_attn.", gguf_attention },                             \
                     { "feed_forward.", gguf_mlp },                                \
                     { "feed_forward.", gguf_experts },                            \
                     { "feed_forward.", gguf_fused_experts } },                    \
        .outer = outer, .pretokenizer = "lfm2", .fix_config = fix_config,          \
    }

// clang-format off
const struct family family_lfm2 = {
    .model_types = { "lfm2" },
    .defaults = JSON_TEXT({
        "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "conv_L_cache": 3, "tie_word_embeddings": true,
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1
    }),
    .describe = describe_lfm2,
    .gguf = GGUF_LAYOUT("lfm2", "lfm2"),
};

const struct family family_lfm2_moe = {
    .model_types = { "lfm2_moe" },
    .defaults = JSON_TEXT({
        "vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 7168, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "conv_L_cache": 3, "tie_word_embeddings": true,
        "moe_intermediate_size": 1792
    }),
    .describe = describe_lfm2_moe,
    .gguf = GGUF_LAYOUT("lfm2moe", "lfm2_moe"),
};
// clang-format on
