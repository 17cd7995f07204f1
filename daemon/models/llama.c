/* Llama 1 to 3, and the many models that share its layout, such as SmolLM2. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"

static void describe_llama(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 0 });
    decoder.mlp_bias = config_flag(builder, "mlp_bias", false);
    decoder_build(builder, &decoder);
}

static void refuse_experts(struct gguf_model *model, struct json_object *config)
{
    (void)config;
    if (gguf_size(model, "expert_count", 0) > 0)
        gguf_fail(model, ERR_UNSUPPORTED, "it is a llama with experts, as Mixtral is, which moed does not run");
}

const struct family family_llama = {
    .model_types = { "llama" },
    .describe = describe_llama,
    .gguf.architectures = { "llama" },
    .gguf.model_type = "llama",
    .gguf.modules = { { "", gguf_norms },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "mlp.", gguf_mlp, .biased = true } },
    .gguf.permuted_qk = true,
    .gguf.fix_config = refuse_experts,
};
