/* Finds a block's experts, whose tensors each library names and stacks in its own way. */
#include "models/builder/modules.h"

/* A # stands for the expert's number; without one the experts are stacked. Equal gate and up names mean a fused
 * tensor. */
static const char *const layouts[][EXPERT_MATRICES] = {
    { "experts.#.gate_proj", "experts.#.up_proj", "experts.#.down_proj" },
    { "experts.#.w1", "experts.#.w3", "experts.#.w2" },
    { "experts.gate_proj", "experts.up_proj", "experts.down_proj" },
    { "experts.gate_up_proj", "experts.gate_up_proj", "experts.down_proj" },
    { "experts.gate_up_projs.#", "experts.gate_up_projs.#", "experts.down_projs.#" }, /* Unsloth, for bitsandbytes */
    { "input_linear", "input_linear", "output_linear" },                              /* Granite, as published */
    { "switch_mlp.gate_proj", "switch_mlp.up_proj", "switch_mlp.down_proj" },         /* mlx-lm */
    { "experts.switch_glu.gate_proj", "experts.switch_glu.up_proj", "experts.switch_glu.down_proj" }, /* its Gemma 4 */
    { "", "switch_mlp.fc1", "switch_mlp.fc2" }, /* mlx-lm, with no gate */
};

static char *name_for(const char *pattern, int expert)
{
    const char *mark = strchr(pattern, '#');
    return mark ? xformat("%.*s%d%s", (int)(mark - pattern), pattern, expert, mark + 1) : xstrdup(pattern);
}

/* Picks the layout with most of its tensors present, so that an error can name the missing one. */
static const char *const *choose_layout(const struct builder *builder)
{
    size_t best = 0;
    int max = 0;
    for (size_t i = 0; i < COUNT(layouts); i++) {
        int found = 0;
        for (int part = 0; part < EXPERT_MATRICES; part++) {
            AUTO_FREE char *name = name_for(layouts[i][part], 0);
            found += builder_has(builder, name);
        }
        best = found > max ? i : best;
        max = MAX(found, max);
    }
    return layouts[best];
}

struct expert_matrix {
    const struct moe *moe;
    int part;
    bool stacked, fused, interleaved;
};

static struct source cut(const struct expert_matrix *wanted, struct source whole, int expert)
{
    if (!whole.rows)
        return whole;
    struct source source = source_matrix(whole, wanted->stacked ? expert : 0);
    if (!wanted->fused)
        return source;
    int width = wanted->moe->intermediate_size;
    return wanted->interleaved ? source_every_other(source, wanted->part == UP, width)
                               : source_rows(source, wanted->part == UP ? width : 0, width);
}

static void find_part(struct builder *builder, const struct expert_matrix *wanted, const char *pattern)
{
    const struct moe *moe = wanted->moe;
    int part = wanted->part, matrices = wanted->stacked ? moe->count : 1;
    int rows = part == DOWN ? moe->hidden_size : moe->intermediate_size << wanted->fused;
    int cols = part == DOWN ? moe->intermediate_size : moe->hidden_size;
    struct source matrix = { 0 }, bias = { 0 };
    for (int i = 0; i < moe->count && !builder->fault.code; i++) {
        if (i == 0 || !wanted->stacked) {
            AUTO_FREE char *name = name_for(pattern, i);
            matrix = builder_source(
                builder, (struct tensor_spec){ name, matrices, rows, cols, .bare_transposed = wanted->interleaved });
            if (moe->biased)
                bias = builder_bias(builder, name, matrices, rows);
        }
        moe->experts[i].matrices[part] = cut(wanted, matrix, i);
        moe->experts[i].biases[part] = cut(wanted, bias, i);
        if (matrix.encoding.permuted && MAX(moe->hidden_size, moe->intermediate_size) > MAX_PERMUTED_EXPERT_COLS)
            builder_fail(builder, ERR_UNSUPPORTED,
                         "its experts are in act-order and over %d wide; use a build without act-order",
                         MAX_PERMUTED_EXPERT_COLS);
        const struct source *first = &moe->experts->matrices[part];
        if (matrix.rows && !encoding_equal(matrix.encoding, first->encoding))
            builder_fail(builder, ERR_UNSUPPORTED,
                         "%s: tensor %s is not stored as %s is; the experts of a layer must all be alike",
                         matrix.storage->values->file, matrix.storage->values->name, first->storage->values->name);
    }
}

void build_experts(struct builder *builder, struct moe *moe, bool interleaved)
{
    if (!builder->checkpoint || builder->fault.code)
        return;
    const char *const *layout = choose_layout(builder);
    moe->experts = arena_alloc(&builder->model->arena, moe->count, sizeof *moe->experts);
    bool gated = activation_is_gated(moe->activation), fused = gated && strcmp(layout[GATE], layout[UP]) == 0;
    for (int part = gated ? GATE : UP; part < EXPERT_MATRICES; part++) {
        struct expert_matrix wanted = { moe, part, !strchr(layout[part], '#'), fused && part != DOWN,
                                        interleaved && fused };
        find_part(builder, &wanted, layout[part]);
    }
}
