/* Mistral and Ministral: Llama without biases, and with a sliding window. The window applies to every layer, unless the
 * config has layer_types. llama.cpp stores these models as `llama`, without the window. */
#include "models/builder/decoder.h"

static void describe_mistral(struct builder *builder)
{
    struct decoder decoder =
        decoder_read(builder, (struct config_defaults){ .context = 131072, .heads.n_kv_heads = 8 });
    decoder.qkv_bias = decoder.out_bias = false; /* transformers ignores attention_bias */
    decoder.attention.window = config_size_or_none(builder, "sliding_window", 4096, MAX_CONTEXT);
    decoder_build(builder, &decoder);
}

const struct family family_mistral = {
    .model_types = { "mistral", "ministral" },
    .describe = describe_mistral,
};
