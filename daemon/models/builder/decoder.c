#include "models/builder/decoder.h"

#include "models/builder/rope.h"

#include <math.h>

struct decoder decoder_read(struct builder *builder, struct config_defaults defaults)
{
    config_read_sizes(builder, defaults.context ?: 2048);
    config_expect(builder, "hidden_act", (const char *[]){ "silu", "swish", NULL });

    struct decoder decoder = {
        .residual_scale = 1,
        .attend = decoder_attention,
        .feed_forward = decoder_mlp,
        .prefix = "model.",
        .feed_forward_name = "mlp",
    };
    decoder.layers = config_size(builder, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    decoder.epsilon = config_positive(builder, "rms_norm_eps", defaults.epsilon ?: 1e-6);
    decoder.qkv_bias = decoder.out_bias = config_flag(builder, "attention_bias", false);

    struct attention *attention = &decoder.attention;
    double theta = config_positive_in(builder, builder->config, "rope_theta", defaults.theta ?: 10000);
    attention->heads = config_read_heads(builder, "", defaults.heads);
    attention->rope = rope_from_section(builder, rope_section(builder) ?: defaults.rope, attention->heads.head_dim,
                                        theta, defaults.trained ?: builder->model->context);
    attention->scale = 1 / sqrtf((float)attention->heads.head_dim);
    return decoder;
}

void decoder_read_qwen_window(struct builder *builder, struct decoder *decoder)
{
    if (!config_flag(builder, "use_sliding_window", false))
        return;
    decoder->attention.window = config_size_or_none(builder, "sliding_window", 4096, MAX_CONTEXT);
    decoder->first_sliding = (int)MIN(MAX(json_integer(builder->config, "max_window_layers", 28), 0), MAX_LAYERS);
}

void decoder_read_multipliers(struct builder *builder, struct decoder *decoder)
{
    decoder->attention.scale = config_positive(builder, "attention_multiplier", 1); /* in place of 1 / sqrt(head_dim) */
    decoder->residual_scale = config_positive(builder, "residual_multiplier", 1);
    builder->model->embedding_scale = config_positive(builder, "embedding_multiplier", 1);
    builder->model->logit_scale = 1 / config_positive(builder, "logits_scaling", 1);
}

void decoder_enter(struct builder *builder, const struct decoder *decoder, int layer, const char *module)
{
    builder_enter(builder, "%slayers.%d.%s.", decoder->prefix, layer, module);
}

static const char *current_layer_type(const char *type)
{
    if (strcmp(type, "mamba") == 0)
        return "linear_attention";
    return strcmp(type, "attention") == 0 ? "full_attention" : type;
}

bool decoder_layer_is(struct builder *builder, const char *key, int layer, const char *yes, const char *no,
                      bool fallback)
{
    struct json_object *list = json_get(builder->config, key);
    if (!list)
        return fallback;
    const char *item = json_object_get_string(json_item(list, layer)) ?: "nothing";
    const char *type = current_layer_type(item);
    if (strcmp(type, yes) != 0 && strcmp(type, no) != 0)
        config_fail(builder, ERR_BAD_CHECKPOINT, "%s has %.40s for layer %d, and must have %s or %s", key, item, layer,
                    yes, no);
    return strcmp(type, yes) == 0;
}

bool decoder_is_sliding(struct builder *builder, int layer, bool fallback)
{
    return decoder_layer_is(builder, "layer_types", layer, "sliding_attention", "full_attention", fallback);
}

void decoder_attention(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    struct attention *attention = &block->attention;
    block->mixer = MIXER_ATTENTION;
    *attention = decoder->attention;
    if (!decoder_is_sliding(builder, layer, layer >= decoder->first_sliding))
        attention->window = 0;
    build_attention(builder, attention, decoder->qkv_bias, decoder->out_bias);
    if (decoder->head_norms) {
        attention->q_norm = builder_norm(builder, "q_norm", attention->heads.head_dim, decoder->epsilon);
        attention->k_norm = builder_norm(builder, "k_norm", attention->heads.head_dim, decoder->epsilon);
    }
}

void decoder_mlp(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)layer;
    block->mixer = MIXER_MLP;
    block->mlp = build_mlp(builder, "", builder->model->hidden_size,
                           config_size(builder, "intermediate_size", REQUIRED, MAX_WIDTH),
                           (struct activation){ ACTIVATION_SWIGLU }, decoder->mlp_bias);
}

static void add_block(struct builder *builder, const struct decoder *decoder, int layer, const char *norm,
                      const char *module, decoder_fn *fill)
{
    builder_enter(builder, "%slayers.%d.", decoder->prefix, layer);
    struct block block = { builder_norm(builder, norm, builder->model->hidden_size, decoder->epsilon),
                           decoder->residual_scale };
    decoder_enter(builder, decoder, layer, module);
    fill(builder, decoder, layer, &block);
    builder_add_block(builder, block);
}

void decoder_build(struct builder *builder, const struct decoder *decoder)
{
    AUTO_FREE char *embedding = xformat("%sembed_tokens", decoder->prefix);
    AUTO_FREE char *norm = xformat("%snorm", decoder->prefix);
    build_embedding_and_head(builder, embedding, norm, "lm_head", decoder->epsilon);
    for (int layer = 0; layer < decoder->layers && !builder->fault.code; layer++) {
        add_block(builder, decoder, layer, "input_layernorm", "self_attn", decoder->attend);
        add_block(builder, decoder, layer, "post_attention_layernorm", decoder->feed_forward_name,
                  decoder->feed_forward);
    }
    builder_enter(builder, "%slayers.%d.", decoder->prefix, decoder->layers);
    builder_refuse_extra_layer(builder, "input_layernorm", "num_hidden_layers", decoder->layers);
}
