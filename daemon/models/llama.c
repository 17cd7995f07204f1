/* Llama 1 to 3, and the many models that share its layout, such as SmolLM2. */
#include "models/decoder.h"

void describe_llama(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct fallbacks){ 0 });
    decoder.mlp_bias = config_flag(builder, "mlp_bias", false);
    decoder_build(builder, &decoder);
}
