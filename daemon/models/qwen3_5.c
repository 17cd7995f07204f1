/* Qwen3.5 and its successors up to 3.8, dense or with experts, and Qwen3-Next, which came first. Most layers are Gated
 * DeltaNet, and the rest are attention with a gate on its output. */
#include "models/qwen3_5.h"

#include "checkpoint/rearrange.h"

#include <math.h>

/* Only qwen3_5_fix_config() writes this key. */
#define GGUF_TILED "gguf_value_heads_tiled"

void qwen3_5_build_pair(struct builder *builder, struct matrix_pair pair, struct linear *first, struct linear *second)
{
    if (!pair.merged) {
        *first = builder_linear(builder, pair.names[0], pair.rows[0], pair.cols, false);
        *second = builder_linear(builder, pair.names[1], pair.rows[1], pair.cols, false);
        return;
    }
    struct source both =
        builder_source(builder, (struct tensor_spec){ pair.merged_name, 1, pair.rows[0] + pair.rows[1], pair.cols });
    *first = builder_view(builder, source_rows(both, 0, pair.rows[0]));
    *second = builder_view(builder, source_rows(both, pair.rows[0], pair.rows[1]));
}

static struct delta_shape read_delta_shape(struct builder *builder)
{
    struct delta_shape shape;
    shape.value_heads = config_size(builder, "linear_num_value_heads", 32, MAX_HEADS);
    shape.key_heads = config_size(builder, "linear_num_key_heads", 16, MAX_HEADS);
    shape.key_dim = config_size(builder, "linear_key_head_dim", 128, MAX_DELTA_DIM);
    shape.value_dim = config_size(builder, "linear_value_head_dim", 128, MAX_DELTA_DIM);
    shape.d_conv = config_read_taps(builder, "linear_conv_kernel_dim");
    shape.tiled = config_flag(builder, GGUF_TILED, false);
    if (shape.value_heads % shape.key_heads)
        config_fail(builder, ERR_BAD_CHECKPOINT, "linear_num_key_heads (%d) must divide linear_num_value_heads (%d)",
                    shape.key_heads, shape.value_heads);
    return shape;
}

/* Qwen3-Next has, for each key head, its q and k and then the v and z of its value heads. */
static void build_qkv_and_z(struct builder *builder, struct delta_net *delta)
{
    const struct delta_shape *shape = &delta->shape;
    int channels = delta_conv(shape).channels, width = delta_width(shape), cols = builder->model->hidden_size;
    if (!builder_has(builder, "in_proj_qkvz")) {
        struct matrix_pair pair = { { "in_proj_qkv", "in_proj_z" },
                                    "in_proj_qkv_z",
                                    { channels, width },
                                    cols,
                                    builder_has(builder, "in_proj_qkv_z") };
        qwen3_5_build_pair(builder, pair, &delta->qkv, &delta->z);
        return;
    }
    struct source all = builder_source(builder, (struct tensor_spec){ "in_proj_qkvz", 1, channels + width, cols });
    int groups = shape->key_heads, size = shape->key_dim, values = width / groups;
    const struct source qkv[] = { source_shards(all, groups, 0, size), source_shards(all, groups, size, size),
                                  source_shards(all, groups, 2 * size, values) };
    delta->qkv = builder_view(builder, source_concat(qkv, COUNT(qkv), &builder->model->arena));
    delta->z = builder_view(builder, source_shards(all, groups, 2 * size + values, values));
}

/* Qwen3-Next has, for each key head, the b and then the a of its value heads. */
static void build_b_and_a(struct builder *builder, struct delta_net *delta)
{
    int heads = delta->shape.value_heads, groups = delta->shape.key_heads, cols = builder->model->hidden_size;
    if (builder_has(builder, "in_proj_ba")) {
        struct source both = builder_source(builder, (struct tensor_spec){ "in_proj_ba", 1, 2 * heads, cols });
        delta->b = builder_view(builder, source_shards(both, groups, 0, heads / groups));
        delta->a = builder_view(builder, source_shards(both, groups, heads / groups, heads / groups));
    } else {
        struct matrix_pair pair = {
            { "in_proj_b", "in_proj_a" }, "in_proj_b_a", { heads, heads }, cols, builder_has(builder, "in_proj_b_a")
        };
        qwen3_5_build_pair(builder, pair, &delta->b, &delta->a);
    }
    builder_keep_precision(builder, delta->b);
    builder_keep_precision(builder, delta->a);
}

static struct delta_net build_delta_net(struct builder *builder, float epsilon)
{
    struct delta_net delta = { read_delta_shape(builder) };
    const struct delta_shape *shape = &delta.shape;
    build_qkv_and_z(builder, &delta);
    build_b_and_a(builder, &delta);
    delta.out = builder_linear(builder, "out_proj", builder->model->hidden_size, delta_width(shape), false);
    delta.kernel = builder_vector(builder, "conv1d.weight", delta_conv(shape).channels, shape->d_conv);
    delta.A_log = builder_vector(builder, "A_log", shape->value_heads, 1);
    delta.dt_bias = builder_vector(builder, "dt_bias", shape->value_heads, 1);
    delta.norm =
        (struct rms_norm){ builder_vector(builder, "norm.weight", shape->value_dim, 1), epsilon }; /* not centered */
    delta.sigmoid_gate = strcmp(json_text(builder->config, "output_gate_type", ""), "sigmoid") == 0;
    return delta;
}

/* q_proj has each head's query and then its gate. */
static void build_gated_attention(struct builder *builder, const struct decoder *decoder, struct attention *attention)
{
    *attention = decoder->attention;
    int heads = attention->heads.n_heads, size = attention->heads.head_dim, cols = builder->model->hidden_size;
    struct source both = builder_source(builder, (struct tensor_spec){ "q_proj", 1, 2 * heads * size, cols });
    attention->q = builder_view(builder, source_shards(both, heads, 0, size));
    attention->gate = builder_view(builder, source_shards(both, heads, size, size));
    attention->k = builder_linear(builder, "k_proj", attention->heads.n_kv_heads * size, cols, false);
    attention->v = builder_linear(builder, "v_proj", attention->heads.n_kv_heads * size, cols, false);
    build_attention(builder, attention, false, false);
    attention->q_norm = builder_norm(builder, "q_norm", size, decoder->epsilon);
    attention->k_norm = builder_norm(builder, "k_norm", size, decoder->epsilon);
}

void qwen3_5_attend(struct builder *builder, const struct decoder *decoder, int layer, const char *attention_type,
                    struct block *block)
{
    bool linear = (layer + 1) % config_size(builder, "full_attention_interval", 4, MAX_LAYERS) != 0;
    if (decoder_layer_is(builder, "layer_types", layer, "linear_attention", attention_type, linear)) {
        decoder_enter(builder, decoder, layer, "linear_attn");
        block->mixer = MIXER_DELTA_NET;
        block->delta = build_delta_net(builder, decoder->epsilon);
    } else {
        block->mixer = MIXER_ATTENTION;
        build_gated_attention(builder, decoder, &block->attention);
    }
}

static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    qwen3_5_attend(builder, decoder, layer, "full_attention", block);
}

static void experts(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    if (config_lists(builder, "mlp_only_layers", layer) ||
        (layer + 1) % config_size(builder, "decoder_sparse_step", 1, MAX_LAYERS)) {
        decoder_mlp(builder, decoder, layer, block);
        return;
    }
    struct moe *moe = &block->moe;
    block->mixer = MIXER_MOE;
    *moe = config_read_moe(builder, "num_experts", "moe_intermediate_size", REQUIRED, 1);
    moe->routing.normalize = config_flag(builder, "norm_topk_prob", true);
    build_experts(builder, moe, false);
    build_router(builder, moe, "gate", false);
    int width = config_size(builder, "shared_expert_intermediate_size", 512, MAX_WIDTH);
    moe->shared = build_mlp(builder, "shared_expert.", moe->hidden_size, width, moe->activation, false);
    moe->shared_gate =
        builder_keep_precision(builder, builder_linear(builder, "shared_expert_gate", 1, moe->hidden_size, false));
}

struct decoder qwen3_5_read(struct builder *builder, double rotary)
{
    struct decoder decoder =
        decoder_read(builder, (struct config_defaults){ 32768, { .head_dim = 256 }, .rotary = rotary });
    decoder.attend = attend;
    decoder.feed_forward = experts;
    builder->centered_norms = !config_flag(builder, GGUF_NORMS_INCLUDE_ONE, false);
    config_expect_flag(builder, "attn_output_gate", true);
    config_expect_flag(builder, "attention_bias", false);
    return decoder;
}

/* MLX's converters move the convolution's taps to the middle dimension, and tell their own files by that. */
static bool is_from_mlx(struct builder *builder, const struct decoder *decoder)
{
    for (int layer = 0; layer < decoder->layers; layer++) {
        decoder_enter(builder, decoder, layer, "linear_attn");
        const struct tensor *kernel = builder_tensor(builder, "conv1d.weight");
        if (kernel)
            return kernel->rank == 3 && kernel->shape[2] == 1;
    }
    return false;
}

/* NaN after a fault, or if only the file's header has been fetched. */
static float read_mean(struct builder *builder, const char *name, int size)
{
    struct source source = builder_source(builder, (struct tensor_spec){ name, 1, size, 1, .vector = true });
    if (!source.storage || !tensor_is_readable(source.storage->values))
        return NAN;
    AUTO_STAGING struct staging staging = { 0 };
    const float *values = source_widen(&source, &staging, &builder->fault);
    if (!values)
        return NAN;
    double sum = 0;
    for (int i = 0; i < size; i++)
        sum += values[i];
    if (!isfinite(sum))
        tensor_refuse_nan(source.storage->values, &builder->fault);
    return (float)(sum / size);
}

enum mlx_norms qwen3_5_measure_mlx_norms(struct builder *builder, const struct decoder *decoder)
{
    if (!is_from_mlx(builder, decoder))
        return MLX_NORMS_CENTERED;
    AUTO_FREE char *name = xformat("%s.weight", decoder->norms[FIRST_BLOCK]);
    int layers = decoder->layers, above_half = 0, far_off = 0;
    for (int layer = 0; layer < layers; layer++) {
        decoder_enter(builder, decoder, layer, NULL);
        float mean = read_mean(builder, name, model_residual_width(builder->model));
        if (isnan(mean))
            return MLX_NORMS_CENTERED;
        above_half += mean > 0.5f;
        far_off += mean < -0.5f || mean > 1.5f;
    }
    if (2 * far_off > layers)
        return MLX_NORMS_UNCLEAR;
    if (10 * above_half <= layers)
        return MLX_NORMS_CENTERED;
    return 10 * above_half >= 9 * layers ? MLX_NORMS_INCLUDE_ONE : MLX_NORMS_UNCLEAR;
}

/* mlx-lm and mlx-vlm both add the 1 to these families' norms, so only a build that plainly lacks it is taken to. */
static void describe(struct builder *builder, bool dense)
{
    struct decoder decoder = qwen3_5_read(builder, 0.25);
    config_expect(builder, "output_gate_type", (const char *[]){ "silu", "swish", NULL });
    if (qwen3_5_measure_mlx_norms(builder, &decoder) != MLX_NORMS_CENTERED)
        builder->centered_norms = false;
    if (dense)
        decoder.feed_forward = decoder_mlp;
    decoder_build(builder, &decoder);
}

static void describe_dense(struct builder *builder)
{
    describe(builder, true);
}

static void describe_moe(struct builder *builder)
{
    describe(builder, false);
}

const struct gguf_key qwen3_5_gguf_keys[] = {
    { "ssm.conv_kernel", "linear_conv_kernel_dim", GGUF_REQUIRED_SIZE },
    { "ssm.state_size", "linear_key_head_dim", GGUF_REQUIRED_SIZE },
    { "ssm.group_count", "linear_num_key_heads", GGUF_REQUIRED_SIZE },
    { "ssm.time_step_rank", "linear_num_value_heads", GGUF_REQUIRED_SIZE },
    { "expert_count", "num_experts" },
    { "expert_shared_feed_forward_length", "shared_expert_intermediate_size" },
    { 0 },
};

static const struct gguf_name norms[] = {
    { "attn_norm.", "input_layernorm." },
    { "post_attention_norm.", "post_attention_layernorm." },
    { 0 },
};

/* Older files of Qwen3-Next have ssm_in, and newer files of any may have the merged matrices. */
const struct gguf_name qwen3_5_gguf_delta_net[] = {
    { "attn_qkv.", "in_proj_qkv." },
    { "attn_gate.", "in_proj_z." },
    { "attn_qkv_gate.", "in_proj_qkv_z." },
    { "ssm_in.", "in_proj_qkvz." },
    { "ssm_beta.", "in_proj_b." },
    { "ssm_alpha.", "in_proj_a." },
    { "ssm_beta_alpha.", "in_proj_b_a." },
    { "ssm_ba.", "in_proj_ba." },
    { "ssm_out.", "out_proj." },
    { "ssm_conv1d.", "conv1d." },
    { "ssm_norm.", "norm." },
    { "ssm_dt.bias", "dt_bias" },
    { "ssm_dt", "dt_bias" }, /* Ollama's name */
    { "ssm_a", "A_log", .change = GGUF_NEGATIVE_EXP },
    { 0 },
};

const struct gguf_name qwen3_5_gguf_shared_expert[] = {
    { "ffn_gate_inp_shexp.", "shared_expert_gate." },
    { "ffn_gate_shexp.", "shared_expert.gate_proj." },
    { "ffn_up_shexp.", "shared_expert.up_proj." },
    { "ffn_down_shexp.", "shared_expert.down_proj." },
    { 0 },
};

/* The converter adds the 1 to the norms. Except for Qwen3-Next, it also reorders the value heads, which cannot be
 * undone in the quantized columns of ssm_out, so the kernels take them in that order. Ollama may call a Qwen3-Next
 * `qwen35moe`, which its ssm_ba gives away. The last two keys are Ollama's. */
void qwen3_5_fix_config(struct gguf_model *model, struct json_object *config)
{
    gguf_set_recurrent_layers(model, config, "linear_attention");
    int heads = MAX(gguf_size(model, "ssm.time_step_rank", GGUF_REQUIRED), 1);
    json_set_integer(config, "linear_value_head_dim", gguf_size(model, "ssm.inner_size", GGUF_REQUIRED) / heads);
    json_set_flag(config, GGUF_NORMS_INCLUDE_ONE, true);
    bool next = strcmp(model->architecture, "qwen3next") == 0 || gguf_any_layer_has(model, "ssm_ba.weight");
    json_set_flag(config, GGUF_TILED, gguf_number(gguf_setting(model, "ssm.v_head_reordered"), 0, !next) != 0);
    json_set_flag(config, "norm_topk_prob", gguf_number(gguf_setting(model, "norm_top_k_prob"), 0, 1) != 0);
}

#define GGUF_LAYOUT(architecture, type)                                                         \
    {                                                                                           \
        .architectures = { architecture }, .model_type = (type), .keys = { qwen3_5_gguf_keys }, \
        .modules = { { "", norms },                                                             \
                     { "self_attn.", gguf_attention },                                          \
                     { "self_attn.", gguf_head_norms },                                         \
                     { "linear_attn.", qwen3_5_gguf_delta_net },                                \
                     { "mlp.", gguf_mlp },                                                      \
                     { "mlp.", gguf_experts },                                                  \
                     { "mlp.", gguf_fused_experts },                                            \
                     { "mlp.", qwen3_5_gguf_shared_expert } },                                  \
        .partial_rope = true, .fix_config = qwen3_5_fix_config,                                 \
    }

// clang-format off
const struct family family_qwen3_5 = {
    .model_types = { "qwen3_5", "qwen3_5_text" },
    .defaults = JSON_TEXT({
        "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
        "num_attention_heads": 16, "num_key_value_heads": 4, "linear_conv_kernel_dim": 4
    }),
    .describe = describe_dense,
    .gguf = GGUF_LAYOUT("qwen35", "qwen3_5"),
};

const struct family family_qwen3_5_moe = {
    .model_types = { "qwen3_5_moe", "qwen3_5_moe_text" },
    .defaults = JSON_TEXT({
        "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
        "num_key_value_heads": 2, "linear_conv_kernel_dim": 4, "moe_intermediate_size": 512, "num_experts": 256,
        "num_experts_per_tok": 8
    }),
    .describe = describe_moe,
    .gguf = GGUF_LAYOUT("qwen35moe", "qwen3_5_moe"),
};

const struct family family_qwen3_next = {
    .model_types = { "qwen3_next" },
    .defaults = JSON_TEXT({
        "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
        "num_attention_heads": 16, "num_key_value_heads": 2, "linear_conv_kernel_dim": 4, "moe_intermediate_size": 512,
        "num_experts": 512, "num_experts_per_tok": 10
    }),
    .describe = describe_moe,
    .gguf = GGUF_LAYOUT("qwen3next", "qwen3_next"),
};
// clang-format on
