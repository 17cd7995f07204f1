/* GLM-4.7-Flash: DeepSeek's multi-head latent attention and sigmoid router. llama.cpp stores it as `deepseek2`. */
#include "checkpoint/gguf/architecture.h"
#include "checkpoint/rearrange.h"
#include "models/builder/decoder.h"
#include "models/builder/rope.h"

#include <math.h>

/* transformers gives the norms of the two latents this epsilon, whatever rms_norm_eps is. */
#define LATENT_EPSILON 1e-6f

/* The last `rotary` rows of each of `heads` equal runs. RoPE pairs neighbours here and halves in the kernels, so each
 * head's even rows go first. */
static struct linear rotated_rows(struct builder *builder, struct source matrix, int heads, int rotary)
{
    AUTO_FREE struct source *parts = xcalloc(2 * (size_t)heads, sizeof *parts);
    int size = matrix.rows / heads;
    if (!config_flag(builder, "rope_interleave", true))
        return builder_view(builder, source_shards(matrix, heads, size - rotary, rotary));
    for (int i = 0; i < 2 * heads; i++)
        parts[i] = source_every_other(matrix, (i / 2 + 1) * size - rotary + i % 2, rotary / 2);
    return builder_view(builder, source_concat(parts, 2 * heads, &builder->model->arena));
}

static void build_queries(struct builder *builder, struct latent_attention *mla)
{
    int heads = mla->attention.heads.n_heads, rotary = mla->attention.rope.size, cols = builder->model->hidden_size;
    int rank = config_size_or_none(builder, "q_lora_rank", 768, MAX_WIDTH);
    if (rank) {
        mla->q_down = builder_linear(builder, "q_a_proj", rank, cols, false);
        mla->q_norm = builder_norm(builder, "q_a_layernorm", rank, LATENT_EPSILON);
    }
    struct source q = builder_source(builder, (struct tensor_spec){ rank ? "q_b_proj" : "q_proj", 1,
                                                                    heads * (mla->nope_dim + rotary), rank ?: cols });
    mla->q_nope = builder_view(builder, source_shards(q, heads, 0, mla->nope_dim));
    mla->q_rope = rotated_rows(builder, q, heads, rotary);
}

/* As published, kv_b_proj has each head's rows for its keys and then for its values. llama.cpp and mlx-lm store two
 * stacks, with the keys' matrices transposed as they are needed here. */
static void build_up_projections(struct builder *builder, struct latent_attention *mla)
{
    int heads = mla->attention.heads.n_heads, rank = mla->attention.heads.v_head_dim,
        size = mla->nope_dim + mla->value_dim;
    bool split = builder_has(builder, "embed_q");
    struct source keys = builder_source(builder, split ? (struct tensor_spec){ "embed_q", heads, rank, mla->nope_dim }
                                                       : (struct tensor_spec){ "kv_b_proj", 1, heads * size, rank });
    struct source values =
        split ? builder_source(builder, (struct tensor_spec){ "unembed_out", heads, mla->value_dim, rank }) : keys;
    mla->key_up = builder->model->weight_count;
    for (int head = 0; head < heads; head++)
        builder_view(builder,
                     split ? source_matrix(keys, head)
                           : source_transpose(source_rows(keys, head * size, mla->nope_dim), &builder->model->arena));
    mla->value_up = builder->model->weight_count;
    for (int head = 0; head < heads; head++)
        builder_view(builder, split ? source_matrix(values, head)
                                    : source_rows(values, head * size + mla->nope_dim, mla->value_dim));
}

/* With YaRN, DeepSeek's attention scales the whole of each score, beside RoPE's own factor. */
static float score_scale(struct builder *builder, int head_dim)
{
    struct json_object *section = rope_section(builder);
    double all = strcmp(json_text(section, "rope_type", json_text(section, "type", "default")), "default") == 0
                     ? 0
                     : json_number(section, "mscale_all_dim", 0);
    double gain = 1 + 0.1 * all * log(fmax(json_number(section, "factor", 1), 1));
    return (float)(gain * gain / sqrt(head_dim));
}

static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)layer;
    struct latent_attention *mla = &block->latent;
    int heads = decoder->attention.heads.n_heads, rotary = decoder->attention.rope.size,
        cols = builder->model->hidden_size;
    int rank = config_size(builder, "kv_lora_rank", 512, MIN(MAX_LATENT_HEAD_DIM - rotary, MAX_HEAD_DIM));
    if (rank % 8 || rotary % 8)
        config_fail(builder, ERR_UNSUPPORTED, "kv_lora_rank (%d) and qk_rope_head_dim (%d) must be multiples of 8",
                    rank, rotary);
    block->mixer = MIXER_LATENT_ATTENTION;
    mla->nope_dim = config_size(builder, "qk_nope_head_dim", 192, MAX_HEAD_DIM);
    mla->value_dim = config_size(builder, "v_head_dim", 256, MAX_HEAD_DIM);
    mla->attention = (struct attention){ { heads, 1, rotary + rank, rank, .latent = true },
                                         .rope = decoder->attention.rope,
                                         .scale = score_scale(builder, mla->nope_dim + rotary) };
    build_queries(builder, mla);
    struct source kv = builder_source(builder, (struct tensor_spec){ "kv_a_proj_with_mqa", 1, rank + rotary, cols });
    mla->latent = builder_view(builder, source_rows(kv, 0, rank));
    mla->k_rope = rotated_rows(builder, kv, 1, rotary);
    mla->latent_norm = builder_norm(builder, "kv_a_layernorm", rank, LATENT_EPSILON);
    build_up_projections(builder, mla);
    mla->attention.out = builder_linear(builder, "o_proj", cols, heads * mla->value_dim, false);
}

static void feed_forward(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    bool dense = layer < config_size_or_none(builder, "first_k_dense_replace", 1, MAX_LAYERS);
    if (decoder_layer_is(builder, "mlp_layer_types", layer, "dense", "sparse", dense)) {
        decoder_mlp(builder, decoder, layer, block);
        return;
    }
    struct moe *moe = &block->moe;
    block->mixer = MIXER_MOE;
    *moe = config_read_moe(builder, "n_routed_experts", "moe_intermediate_size", 64, 4);
    build_experts(builder, moe, false);
    build_sigmoid_router(builder, moe);
    int shared = config_size_or_none(builder, "n_shared_experts", 1, MAX_WIDTH / moe->intermediate_size);
    if (shared)
        moe->shared = build_mlp(builder, "shared_experts.", moe->hidden_size, shared * moe->intermediate_size,
                                moe->activation, false);
    else
        builder_refuse_unused(builder, "shared_experts.down_proj", "n_shared_experts");
}

/* As in transformers, head_dim is the size of the rotated part. */
static void describe_glm4_moe_lite(struct builder *builder)
{
    json_set_integer(builder->config, "head_dim", config_size(builder, "qk_rope_head_dim", 64, MAX_HEAD_DIM / 2));
    json_set(builder->config, "num_key_value_heads", NULL);
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 202752, .epsilon = 1e-5 });
    decoder.attend = attend;
    decoder.feed_forward = feed_forward;
    decoder.mtp_layers = config_size_or_none(builder, "num_nextn_predict_layers", 1, MAX_LAYERS);
    config_expect_flag(builder, "attention_bias", false);
    config_expect(builder, "topk_method", (const char *[]){ "noaux_tc", NULL });
    config_expect(builder, "scoring_func", (const char *[]){ "sigmoid", NULL });
    if (rope_partial_size(builder, decoder.attention.rope.size, 1) != decoder.attention.rope.size)
        config_fail(builder, ERR_UNSUPPORTED, "partial_rotary_factor must be 1");
    decoder_build(builder, &decoder);
}

static const struct gguf_key keys[] = {
    { "attention.kv_lora_rank", "kv_lora_rank", GGUF_REQUIRED_SIZE },
    { "rope.dimension_count", "qk_rope_head_dim", GGUF_REQUIRED_SIZE },
    { 0 },
};

/* Older files have attn_kv_b, and newer ones its two halves. */
static const struct gguf_name attention[] = {
    { "attn_q.", "q_proj." },
    { "attn_q_a.", "q_a_proj." },
    { "attn_q_a_norm.", "q_a_layernorm." },
    { "attn_q_b.", "q_b_proj." },
    { "attn_kv_a_mqa.", "kv_a_proj_with_mqa." },
    { "attn_kv_a_norm.", "kv_a_layernorm." },
    { "attn_kv_b.", "kv_b_proj." },
    { "attn_k_b.", "embed_q." },
    { "attn_v_b.", "unembed_out." },
    { "attn_output.", "o_proj." },
    { 0 },
};

static const struct gguf_name shared_experts_and_bias[] = {
    { "ffn_gate_shexp.", "shared_experts.gate_proj." },
    { "ffn_up_shexp.", "shared_experts.up_proj." },
    { "ffn_down_shexp.", "shared_experts.down_proj." },
    { "exp_probs_b.bias", "gate.e_score_correction_bias" },
    { 0 },
};

/* The first files do not name the router's function. Only the sigmoid router has a bias, so that tells it. */
static void refuse_other_models(struct gguf_model *model)
{
    enum { SIGMOID = 2 };
    if (gguf_size(model, "expert_gating_func", SIGMOID) != SIGMOID || !gguf_any_layer_has(model, "exp_probs_b.bias"))
        gguf_fail(model, ERR_UNSUPPORTED,
                  "it is a deepseek2 without GLM-4.7-Flash's sigmoid router, which moed does not run");
    if (gguf_number(gguf_setting(model, "attention.temperature_scale"), 0, 0) != 0)
        gguf_fail(model, ERR_UNSUPPORTED, "%s.attention.temperature_scale is not supported", model->architecture);
}

/* Ollama's `glm4moelite` has a head's sizes in key_length and value_length, and the latent's in the keys with _mla. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    refuse_other_models(model);
    int64_t rotary = json_integer(config, "qk_rope_head_dim", 0);
    int key_size = model->head_dim, value_size = model->v_head_dim;
    if (strcmp(model->architecture, "glm4moelite") != 0) {
        key_size = gguf_size(model, "attention.key_length_mla", key_size);
        value_size = gguf_size(model, "attention.value_length_mla", value_size);
    }
    json_set_integer(config, "qk_nope_head_dim", key_size - rotary);
    json_set_integer(config, "v_head_dim", value_size);
    json_set_integer(config, "q_lora_rank", gguf_size(model, "attention.q_lora_rank", 0));
    json_set_integer(config, "first_k_dense_replace", gguf_size(model, "leading_dense_block_count", 0));
    json_set_integer(config, "n_shared_experts", gguf_size(model, "expert_shared_count", 0));
    json_set_number(config, "partial_rotary_factor", 1);
    json_set_flag(config, "norm_topk_prob", gguf_number(gguf_setting(model, "expert_weights_norm"), 0, 0) != 0);
    if (!json_get(config, "routed_scaling_factor"))
        json_set_number(config, "routed_scaling_factor", 1);

    double mscale =
        gguf_number(gguf_setting(model, "rope.scaling.yarn_log_multiplier"), 0, 0) * 10; /* a tenth is stored */
    json_set_number(json_get(config, "rope_scaling"), "mscale", mscale);
    json_set_number(json_get(config, "rope_scaling"), "mscale_all_dim", mscale);
}

const struct family family_glm4_moe_lite = {
    .model_types = { "glm4_moe_lite" },
    // clang-format off
    .defaults = JSON_TEXT({
        "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47,
        "num_attention_heads": 20, "moe_intermediate_size": 1536, "routed_scaling_factor": 1.8
    }),
    // clang-format on
    .describe = describe_glm4_moe_lite,
    .gguf.architectures = { "deepseek2", "glm4moelite" },
    .gguf.model_type = "glm4_moe_lite",
    .gguf.modules = { { "", gguf_norms },
                      { "self_attn.", attention },
                      { "mlp.", gguf_mlp },
                      { "mlp.", gguf_experts },
                      { "mlp.", gguf_fused_experts },
                      { "mlp.", shared_experts_and_bias } },
    .gguf.keys = { keys, gguf_sigmoid_router_keys },
    .gguf.partial_rope = true,
    .gguf.fix_config = fix_config,
};
