/* gpt-oss: biases throughout, a sink for each head, a window in every other layer, and experts with a clamped SwiGLU.
 */
#include "models/decoder.h"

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
    struct mixture *mixture = &block->mixture;
    block->mixer = MIXER_MIXTURE;
    *mixture = parts_read_mixture(builder, count_key, "intermediate_size", 128, 4);
    mixture->activation = (struct activation){ ACTIVATION_CLAMPED, config_positive(builder, "swiglu_alpha", 1.702),
                                               config_positive(builder, limit_key, 7) };
    mixture->biased = true;
    parts_experts(builder, mixture, true);
    parts_router(builder, mixture, builder_either(builder, "router", "router.linear"), true);
}

void describe_gpt_oss(struct builder *builder)
{
    AUTO(json_object) *yarn = json_tokener_parse("{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false}");
    struct decoder decoder = decoder_read(
        builder,
        (struct fallbacks){ 131072, { .head_dim = 64 }, .epsilon = 1e-5, .theta = 150000, yarn, .trained = 4096 });
    decoder.qkv_bias = decoder.out_bias = config_flag(builder, "attention_bias", true);
    decoder.attention.window = config_size(builder, "sliding_window", 128, MAX_CONTEXT);
    decoder.attend = attend;
    decoder.feed_forward = feed_forward;
    decoder_build(builder, &decoder);
    /* OpenAI asks for these in the gpt-oss repository's README, and its checkpoints state none. */
    builder->model->advice = (struct sampling_advice){ .temperature = 1, .top_p = 1 };
}
