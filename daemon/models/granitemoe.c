/* Granite 3 MoE: Llama's attention, a mixture in every layer, and four multipliers. */
#include "models/decoder.h"

static void feed_forward(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)decoder, (void)layer;
    block->mixer = MIXER_MIXTURE;
    block->mixture = parts_read_mixture(builder, "num_local_experts", "intermediate_size", 8, 2);
    parts_experts(builder, &block->mixture, false);
    parts_router(builder, &block->mixture, builder_either(builder, "router.layer", "router"), false);
}

void describe_granitemoe(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct fallbacks){ 0 });
    decoder.feed_forward = feed_forward;
    decoder.feed_forward_name = "block_sparse_moe";
    decoder.attention.scale = config_positive(builder, "attention_multiplier", 1); /* in place of 1 / sqrt(size) */
    decoder.residual_scale = config_positive(builder, "residual_multiplier", 1);
    builder->model->embedding_scale = config_positive(builder, "embedding_multiplier", 1);
    builder->model->logit_scale = 1 / config_positive(builder, "logits_scaling", 1);
    decoder_build(builder, &decoder);
}
