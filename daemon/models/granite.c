/* Dense Granite: Llama with four multipliers. */
#include "checkpoint/gguf/architecture.h"
#include "models/builder/decoder.h"

static void describe_granite(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct config_defaults){ 0 });
    decoder.mlp_bias = config_flag(builder, "mlp_bias", false);
    decoder_read_multipliers(builder, &decoder);
    decoder_build(builder, &decoder);
}

/* llama.cpp uses rope.scaling.finetuned as Granite's switch for RoPE, and this family always has RoPE. */
static void require_rope(struct gguf_model *model, struct json_object *config)
{
    (void)config;
    if (gguf_number(gguf_setting(model, "rope.scaling.finetuned"), 0, 1) == 0)
        gguf_fail(model, ERR_UNSUPPORTED, "granite.rope.scaling.finetuned is false, which moed runs only in Granite 4");
}

const struct family family_granite = {
    .model_types = { "granite" },
    .describe = describe_granite,
    .gguf.architectures = { "granite" },
    .gguf.model_type = "granite",
    .gguf.modules = { { "", gguf_norms },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "mlp.", gguf_mlp, .biased = true } },
    .gguf.keys = { gguf_multiplier_keys },
    .gguf.permuted_qk = true,
    .gguf.fix_config = require_rope,
};
