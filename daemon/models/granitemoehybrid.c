/* Granite 4: each layer is Mamba-2 or attention, and then a shared MLP, beside which there may be experts.
 * Attention has RoPE only if the config asks for it. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"

static struct scan_shape read_scan_shape(struct builder *builder)
{
    int hidden_size = builder->model->hidden_size;
    int width = hidden_size * config_size(builder, "mamba_expand", 2, MAX_WIDTH / hidden_size);
    struct scan_shape shape;
    shape.heads = config_size(builder, "mamba_n_heads", 128, MAX_SCAN_HEADS);
    shape.head_dim = MAX(width / shape.heads, 1);
    if (strcmp(json_text(builder->config, "mamba_d_head", ""), "auto") != 0)
        shape.head_dim = config_size(builder, "mamba_d_head", shape.head_dim, MAX_WIDTH / shape.heads);
    shape.groups = config_size(builder, "mamba_n_groups", 1, shape.heads);
    shape.d_state = config_size(builder, "mamba_d_state", 256, MAX_D_STATE);
    shape.d_conv = config_size(builder, "mamba_d_conv", 4, MAX_D_CONV);
    if (scan_width(&shape) != width)
        config_fail(builder, ERR_BAD_CHECKPOINT,
                    "mamba_n_heads (%d) times mamba_d_head (%d) must be mamba_expand times hidden_size (%d)",
                    shape.heads, shape.head_dim, width);
    if (shape.heads % shape.groups)
        config_fail(builder, ERR_BAD_CHECKPOINT, "mamba_n_groups (%d) must divide mamba_n_heads (%d)", shape.groups,
                    shape.heads);
    return shape;
}

static void mamba_or_attention(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    const char *key = config_key(builder, "layer_types", "layers_block_type");
    if (!decoder_layer_is(builder, key, layer, "linear_attention", "full_attention", true)) {
        decoder_attention(builder, decoder, layer, block);
        return;
    }
    decoder_enter(builder, decoder, layer, "mamba");
    block->mixer = MIXER_MAMBA;
    block->mamba = build_mamba(builder, read_scan_shape(builder), config_flag(builder, "mamba_proj_bias", false),
                               config_flag(builder, "mamba_conv_bias", true), decoder->epsilon);
}

/* As published, gate and up are one matrix. A GGUF has them apart. So has mlx-lm if there are no experts, and both then
 * call the module `mlp`. */
static struct mlp build_shared_mlp(struct builder *builder, const struct decoder *decoder, int layer)
{
    int width = config_size(builder, "shared_intermediate_size", 1024, MAX_WIDTH);
    decoder_enter(builder, decoder, layer, "mlp");
    if (!builder_has(builder, "down_proj"))
        decoder_enter(builder, decoder, layer, "shared_mlp");
    if (!builder_has(builder, "down_proj"))
        return build_fused_mlp(builder, "input_linear", "output_linear", width);
    return build_mlp(builder, "", builder->model->hidden_size, width, (struct activation){ ACTIVATION_SWIGLU }, false);
}

static void feed_forward(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    if (!config_size_or_none(builder, "num_local_experts", 8, MAX_EXPERTS)) {
        if (builder_has(builder, "router.layer") || builder_has(builder, "router"))
            config_fail(builder, ERR_BAD_CHECKPOINT, "num_local_experts gives none, but the weights have experts");
        block->mixer = MIXER_MLP;
        block->mlp = build_shared_mlp(builder, decoder, layer);
        return;
    }
    block->mixer = MIXER_MOE;
    block->moe = config_read_moe(builder, "num_local_experts", "intermediate_size", 8, 2);
    build_experts(builder, &block->moe, false);
    build_router(builder, &block->moe, builder_either(builder, "router.layer", "router"), false);
    block->moe.shared = build_shared_mlp(builder, decoder, layer);
}

static void describe_granitemoehybrid(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 0 });
    decoder.attend = mamba_or_attention;
    decoder.feed_forward = feed_forward;
    decoder.feed_forward_name = "block_sparse_moe";
    decoder_read_multipliers(builder, &decoder);
    config_expect(builder, "position_embedding_type", (const char *[]){ "nope", "rope", NULL });
    if (strcmp(json_text(builder->config, "position_embedding_type", "nope"), "rope") != 0)
        decoder.attention.rope = (struct rope){ .gain = 1 };
    decoder_build(builder, &decoder);
}

static const struct gguf_key keys[] = {
    { "expert_shared_feed_forward_length", "shared_intermediate_size", GGUF_REQUIRED_SIZE },
    { "ssm.conv_kernel", "mamba_d_conv" },
    { "ssm.state_size", "mamba_d_state" },
    { "ssm.group_count", "mamba_n_groups" },
    { "ssm.time_step_rank", "mamba_n_heads" },
    { 0 },
};

static const struct gguf_name router_and_shared_mlp[] = {
    { "ffn_gate_inp.", "block_sparse_moe.router." },
    { "ffn_gate_shexp.", "shared_mlp.gate_proj." },
    { "ffn_up_shexp.", "shared_mlp.up_proj." },
    { "ffn_down_shexp.", "shared_mlp.down_proj." },
    { 0 },
};

/* llama.cpp uses rope.scaling.finetuned as Granite's switch for RoPE. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    gguf_set_recurrent_layers(model, config, "linear_attention");
    bool rope = gguf_number(gguf_setting(model, "rope.scaling.finetuned"), 0, 1) != 0;
    json_set_text(config, "position_embedding_type", rope ? "rope" : "nope");
    json_set_integer(config, "num_local_experts", gguf_size(model, "expert_count", 0));
    json_set_integer(config, "mamba_expand",
                     gguf_size(model, "ssm.inner_size", 0) / MAX(json_integer(config, "hidden_size", 1), 1));
    json_set_flag(config, "mamba_conv_bias", gguf_any_layer_has(model, "ssm_conv1d.bias"));
}

const struct family family_granitemoehybrid = {
    .model_types = { "granitemoehybrid" },
    .describe = describe_granitemoehybrid,
    .gguf.architectures = { "granitehybrid" },
    .gguf.also = { { "granite", "granitemoe" }, "expert_shared_feed_forward_length" }, /* with no Mamba layer */
    .gguf.model_type = "granitemoehybrid",
    .gguf.modules = { { "", gguf_norms },
                      { "", router_and_shared_mlp },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "mamba.", gguf_mamba, .biased = true },
                      { "block_sparse_moe.", gguf_experts },
                      { "mlp.", gguf_mlp } },
    .gguf.keys = { keys, gguf_multiplier_keys },
    .gguf.permuted_qk = true,
    .gguf.fix_config = fix_config,
};
