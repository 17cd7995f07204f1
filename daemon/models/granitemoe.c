/* Granite 3 MoE: Llama's attention, experts in every layer, and four multipliers. */
#include "models/builder/decoder.h"

static void feed_forward(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    (void)decoder, (void)layer;
    block->mixer = MIXER_MOE;
    block->moe = config_read_moe(builder, "num_local_experts", "intermediate_size", 8, 2);
    build_experts(builder, &block->moe, false);
    build_router(builder, &block->moe, builder_either(builder, "router.layer", "router"), false);
}

static void describe_granitemoe(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 0 });
    decoder.feed_forward = feed_forward;
    decoder.feed_forward_name = "block_sparse_moe";
    decoder_read_multipliers(builder, &decoder);
    decoder_build(builder, &decoder);
}

static const struct gguf_key keys[] = {
    { "expert_count", "num_local_experts", GGUF_REQUIRED_SIZE },
    { 0 },
};

static const struct gguf_name router[] = {
    { "ffn_gate_inp.", "router." },
    { 0 },
};

const struct family family_granitemoe = {
    .model_types = { "granitemoe" },
    .describe = describe_granitemoe,
    .gguf.architectures = { "granitemoe" },
    .gguf.model_type = "granitemoe",
    .gguf.modules = { { "", gguf_norms },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "block_sparse_moe.", router },
                      { "block_sparse_moe.", gguf_experts } },
    .gguf.keys = { keys, gguf_multiplier_keys },
    .gguf.permuted_qk = true,
};
