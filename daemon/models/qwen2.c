/* Qwen2 and Qwen2.5: Llama with biased queries, keys and values. */
#include "models/builder/decoder.h"

static void describe_qwen2(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 32768 });
    decoder.qkv_bias = true;
    decoder.out_bias = false;
    decoder_read_qwen_window(builder, &decoder);
    decoder_build(builder, &decoder);
}

static const struct gguf_name unbiased_output[] = {
    { "attn_output.", "o_proj." },
    { 0 },
};

const struct family family_qwen2 = {
    .model_types = { "qwen2" },
    .describe = describe_qwen2,
    .gguf.architectures = { "qwen2" },
    .gguf.model_type = "qwen2",
    .gguf.modules = { { "", gguf_norms },
                      { "self_attn.", unbiased_output },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "mlp.", gguf_mlp } },
};
