/* Attention over a KV cache. */
#include "engine/kv_cache.h"
#include "engine/layers/mixer.h"

static struct state_shape state_shape(const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ backend->page_bytes(backend, &block->attention.heads), block->attention.window };
}

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct heads *heads = &block->attention.heads;
    size_t gate = block->attention.gate.matrix ? heads->n_heads * heads->v_head_dim : 0;
    return (struct needs){ (size_t)(heads->n_heads + heads->n_kv_heads) * (heads->head_dim + heads->v_head_dim) + gate,
                           workspace_bytes(heads->n_heads * heads->v_head_dim) };
}

/* The work grows with the context, so a step takes only as many rows, in whole groups, as fit the backend's time slice.
 * Narrows the input and the output to those rows, and returns how many spans they make. */
static int take_rows(struct layer_ctx *ctx, struct span *spans)
{
    enum { GROUP = 16 };
    struct pass *pass = ctx->pass;
    const struct attention *attention = &ctx->block->attention;
    uint64_t per_key = (uint64_t)attention->heads.n_heads * (attention->heads.head_dim + attention->heads.v_head_dim);
    int64_t keys_left = (int64_t)(pass->engine->backend->slice_macs / per_key);
    int skipped = pass->rows_done, rows = 0, count = 0;
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count; entry++) {
        const struct kv_cache *kv = entry->sequence->states[pass->block];
        int first = MIN(skipped, entry->count), next = first, length = entry->sequence->length;
        skipped -= first;
        for (; next < entry->count && (keys_left >= 0 || rows % GROUP); next++, rows++)
            keys_left -= MIN(length + next + 1, attention->window ?: INT_MAX);
        if (next > first)
            spans[count++] = (struct span){ next - first, length + first, kv_cache_pages(kv) };
    }
    size_t offset = (size_t)pass->rows_done * pass->engine->model->hidden_size * sizeof(float);
    ctx->input.x = devmem_at(ctx->input.x, offset);
    ctx->out = devmem_at(ctx->out, offset);
    ctx->input.rows = rows;
    ctx->again = pass->rows_done + rows < pass->rows;
    pass->rows_done = ctx->again ? pass->rows_done + rows : 0;
    return count;
}

static void run(struct layer_ctx *ctx)
{
    const struct weights *weights = ctx->pass->engine->weights;
    const struct attention *attention = &ctx->block->attention;
    struct backend *backend = ctx->pass->engine->backend;
    struct span spans[BATCH_MAX_ROWS];
    int span_count = take_rows(ctx, spans);

    struct matmul_op in = { ctx->input, 3, .scale = 1 };
    const struct linear linears[] = { attention->q, attention->k, attention->v };
    for (int i = 0; i < in.count; i++) {
        in.matrices[i] = weights_matrix(weights, linears[i]);
        in.outs[i] = layer_scratch(ctx, in.matrices[i].rows);
    }
    struct attend_op attend = weights_attend_op(weights, attention);
    attend.q = in.outs[0], attend.k = in.outs[1], attend.v = in.outs[2];
    int width = attention->heads.n_heads * attention->heads.v_head_dim;
    attend.out = layer_scratch(ctx, width);
    attend.spans = spans;
    attend.span_count = span_count;
    backend->matmul(backend, &in);
    backend->attend(backend, &attend);
    if (attention->gate.matrix) {
        struct strided gate = { layer_project(ctx, ctx->input, attention->gate), width }, out = { attend.out, width };
        layer_elementwise(ctx, (struct elementwise_op){ .width = width, gate, out, out, UNARY_SIGMOID, .scale = 1 });
    }
    layer_add(ctx, attend.out, attention->out);
}

const struct mixer_kind mixer_attention = {
    .needs = needs,
    .steps = { run },
    .state = &kv_cache_kind,
    .state_shape = state_shape,
};
