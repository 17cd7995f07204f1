/* The dense Qwen3: Llama with a norm on each head's query and key. */
#include "family/decoder.h"

void describe_qwen3(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, 32768, 128);
    decoder.head_norms = true;
    decoder_read_window(builder, &decoder);
    decoder_build(builder, &decoder);
}
