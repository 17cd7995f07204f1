/* Qwen2 and Qwen2.5: Llama with biased queries, keys and values. */
#include "models/decoder.h"

void describe_qwen2(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, (struct fallbacks){ 32768 });
    decoder.qkv_bias = true;
    decoder.out_bias = false;
    decoder_read_window(builder, &decoder);
    decoder_build(builder, &decoder);
}
