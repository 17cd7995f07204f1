#include "family/decoder.h"

#include "family/rope.h"

#include <math.h>
#include <stdio.h>

static void dense_feed_forward(struct builder *builder, const struct decoder *decoder, struct block *block)
{
    int outer = builder->model->width, inner = config_size(builder, "intermediate_size", REQUIRED, MAX_WIDTH);
    block->mixer = MIXER_DENSE;
    block->dense.width = inner;
    block->dense.gate = builder_linear(builder, "mlp.gate_proj", inner, outer, decoder->mlp_bias);
    block->dense.up = builder_linear(builder, "mlp.up_proj", inner, outer, decoder->mlp_bias);
    block->dense.down = builder_linear(builder, "mlp.down_proj", outer, inner, decoder->mlp_bias);
}

static struct heads read_heads(struct builder *builder, int fallback_size)
{
    int queries = config_size(builder, "num_attention_heads", REQUIRED, MAX_HEADS);
    int keys = config_size(builder, "num_key_value_heads", queries, queries);
    int size =
        config_size(builder, "head_dim", fallback_size ? fallback_size : builder->model->width / queries, MAX_WIDTH);
    if (queries % keys)
        builder_fail(builder, ERR_BAD_CHECKPOINT,
                     "config.json: num_key_value_heads (%d) must divide num_attention_heads (%d)", keys, queries);
    if (size < 2 || size % 2 || size > HEAD_MAX_SIZE) {
        builder_fail(builder, ERR_BAD_CHECKPOINT,
                     "config.json: the size of a head (head_dim) is %d, and must be even and at most %d", size,
                     HEAD_MAX_SIZE);
        size = 2;
    }
    return (struct heads){ queries, keys, size, size };
}

struct decoder decoder_read(struct builder *builder, int context, int head_size)
{
    struct model *model = builder->model;
    model->width = config_size(builder, "hidden_size", REQUIRED, MAX_WIDTH);
    model->vocabulary = config_size(builder, "vocab_size", REQUIRED, MAX_VOCABULARY);
    model->context = config_size(builder, "max_position_embeddings", context, MAX_CONTEXT);

    const char *activation = json_text(builder->config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        builder_fail(builder, ERR_UNSUPPORTED, "config.json: the activation \"%.40s\" is not supported", activation);

    struct decoder decoder = { .residual_scale = 1, .feed_forward = dense_feed_forward };
    decoder.layers = config_size(builder, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    decoder.epsilon = config_positive(builder, "rms_norm_eps", 1e-6);
    decoder.qkv_bias = decoder.out_bias = config_flag(builder, "attention_bias", false);
    decoder.attention.heads = read_heads(builder, head_size);
    decoder.attention.rope = rope_from_config(builder, decoder.attention.heads.key_size);
    decoder.attention.scale = 1 / sqrtf((float)decoder.attention.heads.key_size);
    return decoder;
}

void decoder_read_window(struct builder *builder, struct decoder *decoder)
{
    if (!config_flag(builder, "use_sliding_window", false))
        return;
    bool absent = !json_object_object_get_ex(builder->config, "sliding_window", NULL); /* null is no window */
    decoder->attention.window = config_size(builder, "sliding_window", absent ? 4096 : 0, MAX_CONTEXT);
    decoder->first_sliding = (int)MIN(MAX(json_integer(builder->config, "max_window_layers", 28), 0), MAX_LAYERS);
}

static bool slides(const struct builder *builder, const struct decoder *decoder, int layer)
{
    struct json_object *type = json_item(json_get(builder->config, "layer_types"), layer);
    return type ? str_equal(json_str(type), str_of("sliding_attention")) : layer >= decoder->first_sliding;
}

static void attention_of(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    struct attention *attention = &block->attention;
    block->mixer = MIXER_ATTENTION;
    *attention = decoder->attention;
    if (!slides(builder, decoder, layer))
        attention->window = 0;

    struct heads heads = attention->heads;
    int width = builder->model->width;
    attention->q =
        builder_linear(builder, "self_attn.q_proj", heads.queries * heads.key_size, width, decoder->qkv_bias);
    attention->k = builder_linear(builder, "self_attn.k_proj", heads.keys * heads.key_size, width, decoder->qkv_bias);
    attention->v = builder_linear(builder, "self_attn.v_proj", heads.keys * heads.value_size, width, decoder->qkv_bias);
    attention->out =
        builder_linear(builder, "self_attn.o_proj", width, heads.queries * heads.value_size, decoder->out_bias);
    if (decoder->head_norms) {
        attention->q_norm = builder_norm(builder, "self_attn.q_norm", heads.key_size, decoder->epsilon);
        attention->k_norm = builder_norm(builder, "self_attn.k_norm", heads.key_size, decoder->epsilon);
    }
}

static struct block begin_block(struct builder *builder, const struct decoder *decoder, const char *norm)
{
    return (struct block){ builder_norm(builder, norm, builder->model->width, decoder->epsilon),
                           decoder->residual_scale };
}

void decoder_build(struct builder *builder, const struct decoder *decoder)
{
    struct model *model = builder->model;
    /* As in transformers, a tied model may store either tensor, and one that stores both is not tied after all. */
    bool has_embedding = builder_has(builder, "model.embed_tokens.weight"),
         has_head = builder_has(builder, "lm_head.weight");
    bool tied = config_flag(builder, "tie_word_embeddings", false) && !(has_embedding && has_head);
    const char *embedding = tied && has_head ? "lm_head" : "model.embed_tokens";
    model->embedding = builder_linear(builder, embedding, model->vocabulary, model->width, false).matrix;

    for (int layer = 0; layer < decoder->layers && !builder->fault.code; layer++) {
        snprintf(builder->prefix, sizeof builder->prefix, "model.layers.%d.", layer);
        struct block block = begin_block(builder, decoder, "input_layernorm");
        attention_of(builder, decoder, layer, &block);
        builder_add_block(builder, block);

        block = begin_block(builder, decoder, "post_attention_layernorm");
        decoder->feed_forward(builder, decoder, &block);
        builder_add_block(builder, block);
    }
    snprintf(builder->prefix, sizeof builder->prefix, "model.layers.%d.", decoder->layers);
    if (builder_has(builder, "input_layernorm.weight"))
        builder_fail(builder, ERR_BAD_CHECKPOINT,
                     "config.json: num_hidden_layers is %d, but the weights have more layers", decoder->layers);

    builder->prefix[0] = 0;
    model->norm = builder_norm(builder, "model.norm", model->width, decoder->epsilon);
    if (tied)
        model->head.matrix = model->embedding;
    else
        model->head = builder_linear(builder, "lm_head", model->vocabulary, model->width, false);
}
