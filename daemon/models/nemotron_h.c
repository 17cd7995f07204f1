/* Nemotron-H: each layer is one block of Mamba-2, attention without RoPE, an MLP or experts. The Omni models hold this
 * model under `language_model`. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/modules.h"
#include "models/family.h"

#include <math.h>

static const struct activation relu2 = { ACTIVATION_RELU2 };

static float read_epsilon(struct builder *builder)
{
    return config_positive(builder, "layer_norm_epsilon", 1e-5);
}

static struct scan_shape read_scan_shape(struct builder *builder)
{
    struct scan_shape shape;
    shape.heads = config_size(builder, "mamba_num_heads", 128, MAX_SCAN_HEADS);
    shape.head_dim = config_size(builder, "mamba_head_dim", 64, MAX_WIDTH / shape.heads);
    shape.groups = config_size(builder, config_key(builder, "n_groups", "mamba_n_groups"), 8, shape.heads);
    shape.d_state = config_size(builder, "ssm_state_size", 128, MAX_D_STATE);
    shape.d_conv = config_size(builder, config_key(builder, "conv_kernel", "mamba_d_conv"), 4, MAX_D_CONV);
    if (shape.heads % shape.groups)
        config_fail(builder, ERR_BAD_CHECKPOINT, "n_groups (%d) must divide mamba_num_heads (%d)", shape.groups,
                    shape.heads);
    return shape;
}

static void add_mamba(struct builder *builder, struct block *block)
{
    block->mixer = MIXER_MAMBA;
    config_expect(builder, "mamba_hidden_act", (const char *[]){ "silu", "swish", NULL });
    block->mamba = build_mamba(builder, read_scan_shape(builder), config_flag(builder, "use_bias", false),
                               config_flag(builder, config_key(builder, "use_conv_bias", "mamba_conv_bias"), true),
                               read_epsilon(builder));
}

static void add_attention(struct builder *builder, struct block *block)
{
    block->mixer = MIXER_ATTENTION;
    block->attention.heads = config_read_heads(builder, "", (struct heads){ .n_kv_heads = 8, .head_dim = 128 });
    block->attention.scale = 1 / sqrtf((float)block->attention.heads.head_dim);
    block->attention.rope.gain = 1;
    bool biased = builder_has(builder, "q_proj.bias"); /* mlx-lm heeds attention_bias, and transformers does not */
    build_attention(builder, &block->attention, biased, biased);
}

static struct mlp read_mlp(struct builder *builder, const char *within, const char *width_key)
{
    config_expect(builder, "mlp_hidden_act", (const char *[]){ "relu2", NULL });
    return build_mlp(builder, within, builder->model->hidden_size, config_size(builder, width_key, REQUIRED, MAX_WIDTH),
                     relu2, config_flag(builder, "mlp_bias", false));
}

static void add_mlp(struct builder *builder, struct block *block)
{
    block->mixer = MIXER_MLP;
    block->mlp = read_mlp(builder, "", "intermediate_size");
}

static void add_moe(struct builder *builder, struct block *block)
{
    struct moe *moe = &block->moe;
    block->mixer = MIXER_MOE;
    *moe = config_read_moe(builder, "n_routed_experts", "moe_intermediate_size", 8, 2);
    moe->activation = relu2;
    int width = builder->model->hidden_size, latent = config_size(builder, "moe_latent_size", 0, MAX_WIDTH);
    if (latent) {
        bool biased = config_flag(builder, "mlp_bias", false);
        moe->hidden_size = latent;
        moe->latent_in = builder_linear(builder, "fc1_latent_proj", latent, width, biased);
        moe->latent_out = builder_linear(builder, "fc2_latent_proj", width, latent, biased);
    }
    build_experts(builder, moe, false);
    build_sigmoid_router(builder, moe);
    moe->shared = read_mlp(builder, "shared_experts.", "moe_shared_expert_intermediate_size");
}

static const struct kind {
    const char *names[3]; /* in hybrid_override_pattern, and then in layers_block_type */
    void (*add)(struct builder *builder, struct block *block);
} kinds[] = {
    { { "M", "mamba", "linear_attention" }, add_mamba },
    { { "*", "attention", "full_attention" }, add_attention },
    { { "-", "mlp", "mlp" }, add_mlp },
    { { "E", "moe", "moe" }, add_moe },
};

static void add_mixer(struct builder *builder, const char *key, struct str name, struct block *block)
{
    for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++) {
        for (size_t i = 0; i < COUNT(kind->names); i++) {
            if (str_equal(name, str_of(kind->names[i]))) {
                kind->add(builder, block);
                return;
            }
        }
    }
    config_fail(builder, ERR_UNSUPPORTED, "%s has a layer \"%.*s\", which is not supported", key,
                (int)MIN(name.size, 40), name.at);
}

/* Adds the layers that one of two keys lists, from under `stack`. Returns how many there are. */
static int add_layers(struct builder *builder, const char *list_key, const char *pattern_key, const char *root,
                      const char *stack)
{
    const char *key = config_key(builder, list_key, pattern_key);
    struct json_object *plan = json_get(builder->config, key);
    struct str letters = json_str(plan);
    size_t layers = letters.size + json_length(plan);
    if (layers < 1 || layers > MAX_LAYERS)
        config_refuse(builder, key, plan, "from 1 to 1024 layers");
    for (size_t layer = 0; layer < layers && !builder->fault.code; layer++) {
        builder_enter(builder, "%s%s.layers.%zu.", root, stack, layer);
        struct block block = { builder_norm(builder, "norm", builder->model->hidden_size, read_epsilon(builder)), 1 };
        builder_enter(builder, "%s%s.layers.%zu.mixer.", root, stack, layer);
        add_mixer(builder, key, letters.size ? (struct str){ letters.at + layer, 1 } : json_str(json_item(plan, layer)),
                  &block);
        builder_add_block(builder, block);
    }
    builder_enter(builder, "%s%s.layers.%zu.", root, stack, layers);
    builder_refuse_extra_layer(builder, "norm", key, (int)layers);
    return (int)layers;
}

static void add_mtp_head(struct builder *main_model, const char *root)
{
    struct builder own = builder_new_submodel(main_model), *builder = &own;
    struct model *model = builder->model;
    builder_enter(builder, "%smtp.layers.0.", root);
    build_mtp_input(builder, read_epsilon(builder));
    int layers = add_layers(builder, "mtp_layers_block_type", "mtp_hybrid_override_pattern", root, "mtp");
    builder_enter(builder, "%smtp.layers.%d.", root, layers - 1);
    model->norm = builder_norm(builder, "final_layernorm", model->hidden_size, read_epsilon(builder));
    for (int i = 0; i < model->block_count; i++)
        if (model->blocks[i].mixer == MIXER_MAMBA)
            builder_fail(builder, ERR_UNSUPPORTED, "an MTP head cannot have a Mamba layer");
    main_model->model->mtp_recurrent = builder_add_mtp_head(main_model, builder);
}

static void describe_within(struct builder *builder, const char *root)
{
    config_read_sizes(builder, 4096);
    builder_enter(builder, "%s", root);
    const char *main_model = builder_has(builder, "model.norm_f") ? "model" : "backbone";
    builder_enter(builder, "%s%s.", root, main_model);
    AUTO_FREE char *embedding = xformat("%s%s", builder->prefix, builder_either(builder, "embeddings", "embedding"));
    AUTO_FREE char *norm = xformat("%snorm_f", builder->prefix);
    AUTO_FREE char *head = xformat("%slm_head", root);
    build_embedding_and_head(builder, embedding, norm, head, read_epsilon(builder));
    add_layers(builder, "layers_block_type", "hybrid_override_pattern", root, main_model);
    if (builder->checkpoint)
        add_mtp_head(builder, root);
}

static void describe_nemotron_h(struct builder *builder)
{
    describe_within(builder, "");
}

static void describe_nemotron_h_omni(struct builder *builder)
{
    const char *key = config_key(builder, "llm_config", "text_config");
    struct json_object *inner = json_get(builder->config, key);
    if (!json_object_is_type(inner, json_type_object)) {
        config_refuse(builder, key, inner, "an object");
        return;
    }
    builder->config = inner;
    describe_within(builder, "language_model.");
}

static const struct gguf_key keys[] = {
    { "attention.layer_norm_epsilon", "layer_norm_epsilon", GGUF_NUMBER },
    { "attention.layer_norm_rms_epsilon", "layer_norm_epsilon", GGUF_NUMBER },
    { "ssm.conv_kernel", "conv_kernel", GGUF_REQUIRED_SIZE },
    { "ssm.state_size", "ssm_state_size", GGUF_REQUIRED_SIZE },
    { "ssm.group_count", "n_groups", GGUF_REQUIRED_SIZE },
    { "ssm.time_step_rank", "mamba_num_heads", GGUF_REQUIRED_SIZE },
    { "expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size" },
    { "moe_latent_size", "moe_latent_size" },
    { 0 },
};

static const struct gguf_name norm[] = {
    { "attn_norm.", "norm." },
    { 0 },
};

static const struct gguf_name feed_forward[] = {
    { "ffn_up.", "up_proj.", .biased = true },
    { "ffn_down.", "down_proj.", .biased = true },
    { "ffn_gate_inp.", "gate." },
    { "exp_probs_b.bias", "gate.e_score_correction_bias" },
    { "ffn_up_exps.", "experts.up_proj." },
    { "ffn_down_exps.", "experts.down_proj." },
    { "ffn_up_shexp.", "shared_experts.up_proj." },
    { "ffn_down_shexp.", "shared_experts.down_proj." },
    { "ffn_latent_down.", "fc1_latent_proj." },
    { "ffn_latent_up.", "fc2_latent_proj." },
    /* Ollama's names. */
    { "ffn_latent_in.", "fc1_latent_proj." },
    { "ffn_latent_out.", "fc2_latent_proj." },
    { 0 },
};

/* A layer's kind shows in which of its sizes are zero. Ollama's files do not state the latent's size. */
static void fix_config(struct gguf_model *model, struct json_object *config)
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
    gguf_set_rows(model, config, "moe_latent_size", "ffn_latent_in.weight");
    json_set_flag(config, "use_conv_bias", gguf_any_layer_has(model, "ssm_conv1d.bias"));
    json_set_flag(config, "norm_topk_prob", gguf_number(gguf_setting(model, "expert_weights_norm"), 0, 0) != 0);
}

const struct family family_nemotron_h = {
    .model_types = { "nemotron_h" },
    .describe = describe_nemotron_h,
    .has_mtp = true,
    .gguf.architectures = { "nemotron_h", "nemotron_h_moe", "nemotron_h_omni" },
    .gguf.model_type = "nemotron_h",
    .gguf.pretokenizer = "pixtral",
    .gguf.modules = { { "", norm },
                      { "mixer.", gguf_attention, .biased = true },
                      { "mixer.", gguf_mamba, .biased = true },
                      { "mixer.", feed_forward, .biased = true } },
    .gguf.keys = { keys, gguf_sigmoid_router_keys },
    .gguf.embedding = "model.embeddings.weight",
    .gguf.norm = "model.norm_f.weight",
    .gguf.no_rope = true,
    .gguf.fix_config = fix_config,
};

const struct family family_nemotron_h_omni = {
    .model_types = { "nemotron_h_omni", "NemotronH_Nano_Omni_Reasoning_V3" },
    .describe = describe_nemotron_h_omni,
    .has_mtp = true,
    .encoders = { describe_nemotron_h_vision },
};
