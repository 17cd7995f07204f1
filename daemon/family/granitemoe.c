/* Granite 3 MoE: Llama's attention, experts stacked in two tensors a layer, and four multipliers. */
#include "family/decoder.h"

static const struct names {
    const char *router, *gate_up, *down;
} published = { "block_sparse_moe.router.layer", "block_sparse_moe.input_linear.weight",
                "block_sparse_moe.output_linear.weight" },
  transformers5 = { "block_sparse_moe.router", "block_sparse_moe.experts.gate_up_proj",
                    "block_sparse_moe.experts.down_proj" };

static void feed_forward(struct builder *builder, const struct decoder *decoder, struct block *block)
{
    (void)decoder;
    int outer = builder->model->width, inner = config_size(builder, "intermediate_size", REQUIRED, MAX_WIDTH);
    int count = config_size(builder, "num_local_experts", 8, MAX_EXPERTS);
    int active = config_size(builder, "num_experts_per_tok", MIN(2, count), MIN(count, MAX_ACTIVE_EXPERTS));
    const struct names *names = builder_has(builder, transformers5.gate_up) ? &transformers5 : &published;

    struct source gate_up = builder_source(builder, names->gate_up, 3, (int[]){ count, 2 * inner, outer });
    struct source down = builder_source(builder, names->down, 3, (int[]){ count, outer, inner });
    struct expert *experts = arena_alloc(&builder->model->arena, count, sizeof *experts);
    for (int i = 0; i < count; i++) {
        experts[i].gate = source_rows(gate_up, 2 * i * inner, inner);
        experts[i].up = source_rows(gate_up, (2 * i + 1) * inner, inner);
        experts[i].down = source_rows(down, i * outer, outer);
    }
    block->mixer = MIXER_MIXTURE;
    block->mixture =
        (struct mixture){ inner, count, active, builder_linear(builder, names->router, count, outer, false), experts };
}

void describe_granitemoe(struct builder *builder)
{
    struct decoder decoder = decoder_read(builder, 2048, 0);
    decoder.feed_forward = feed_forward;
    decoder.attention.scale = config_positive(builder, "attention_multiplier", 1); /* in place of 1 / sqrt(size) */
    decoder.residual_scale = config_positive(builder, "residual_multiplier", 1);
    builder->model->embedding_scale = config_positive(builder, "embedding_multiplier", 1);
    builder->model->logit_scale = 1 / config_positive(builder, "logits_scaling", 1);
    decoder_build(builder, &decoder);
}
