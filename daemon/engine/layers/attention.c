/* Attention over a KV cache, which is the block's own or an earlier block's. With an indexer it is sparse. */
#include "engine/layers/attention.h"

#include "engine/kv_cache.h"

static struct state_shape state_shape(const struct backend *backend, const struct block *block)
{
    return (struct state_shape){ backend->page_bytes(backend, &block->attention.heads), block->attention.window };
}

static struct needs needs(UNUSED const struct model *model, const struct block *block)
{
    const struct heads *heads = &block->attention.heads;
    size_t gate = block->attention.gate.matrix ? heads->n_heads * heads->v_head_dim : 0;
    const struct indexer *indexer = &block->attention.indexer;
    size_t index = indexer->heads ? (indexer->heads + 1) * heads->index_dim + indexer->top_k : 0;
    return (struct needs){ (size_t)(heads->n_heads + heads->n_kv_heads) * (heads->head_dim + heads->v_head_dim) + gate +
                               index,
                           workspace_bytes(heads->n_heads * heads->v_head_dim) };
}

/* The work of a query that has this many keys before it, as a number of keys attended to. */
static int cost_in_keys(const struct attention *attention, int keys)
{
    const struct heads *heads = &attention->heads;
    int selected = attention->indexer.top_k * heads->index_block;
    if (!selected || keys <= selected)
        return MIN(keys, attention->window ?: INT_MAX);
    int64_t scoring = (int64_t)keys / heads->index_block * attention->indexer.heads * heads->index_dim;
    return selected + (int)MIN(scoring / ((int64_t)heads->n_heads * heads->head_dim), keys);
}

int attention_take_rows(struct layer_ctx *ctx, const struct attention *attention, struct span *spans)
{
    enum { GROUP = 16 };
    struct pass *pass = ctx->pass;
    uint64_t per_key = (uint64_t)attention->heads.n_heads * (attention->heads.head_dim + attention->heads.v_head_dim);
    int64_t keys_left = (int64_t)(pass->engine->backend->slice_macs / per_key);
    int skipped = pass->rows_done, rows = 0, count = 0;
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count; entry++) {
        const struct kv_cache *kv = entry->sequence->states[pass->block - attention->kv_blocks_back];
        int first = MIN(skipped, entry->count), next = first, length = batch_entry_position(entry);
        skipped -= first;
        for (; next < entry->count && (keys_left >= 0 || rows % GROUP); next++, rows++)
            keys_left -= cost_in_keys(attention, length + next + 1);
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

static struct devmem *select_blocks(struct layer_ctx *ctx, const struct attend_op *attend)
{
    struct engine *engine = ctx->pass->engine;
    const struct indexer *indexer = &ctx->block->attention.indexer;
    struct devmem *qk[2];
    layer_project_all(ctx, ctx->input, (struct linear[]){ indexer->q, indexer->k }, COUNT(qk), qk);
    struct select_op op = {
        .heads = attend->heads,
        .index_heads = indexer->heads,
        .top_k = indexer->top_k,
        .q = qk[0],
        .k = qk[1],
        .spans = attend->spans,
        .span_count = attend->span_count,
        .q_norm = weights_norm(engine->weights, indexer->q_norm),
        .k_norm = weights_norm(engine->weights, indexer->k_norm),
        .frequencies = attend->frequencies,
        .rotary = attend->rotary,
        .rotary_gain = attend->rotary_gain,
        .selected = layer_scratch(ctx, indexer->top_k),
    };
    engine->backend->select(engine->backend, &op);
    return op.selected;
}

/* Returns the normalized values, which come from the keys if there are no others. */
static struct devmem *normalize_values(struct layer_ctx *ctx, struct devmem *k, struct devmem *v)
{
    struct engine *engine = ctx->pass->engine;
    const struct attention *attention = &ctx->block->attention;
    struct normalize_op op = {
        .x = v ?: k,
        .out = v ?: layer_scratch(ctx, (size_t)attention->heads.n_kv_heads * attention->heads.v_head_dim),
        .rows = ctx->input.rows * attention->heads.n_kv_heads,
        .width = attention->heads.v_head_dim,
        .norm = weights_norm(engine->weights, attention->v_norm),
    };
    engine->backend->normalize(engine->backend, &op);
    return op.out;
}

static void run(struct layer_ctx *ctx)
{
    const struct attention *attention = &ctx->block->attention;
    struct engine *engine = ctx->pass->engine;
    struct span spans[BATCH_MAX_ROWS];
    struct attend_op attend = weights_attend_op(engine->weights, attention);
    attend.spans = spans;
    attend.span_count = attention_take_rows(ctx, attention, spans);

    enum { Q, K, V, OUTPUT_GATE, PROJECTIONS };
    struct devmem *in[PROJECTIONS];
    layer_project_all(ctx, ctx->input, (struct linear[]){ attention->q, attention->k, attention->v, attention->gate },
                      PROJECTIONS, in);
    int width = attention->heads.n_heads * attention->heads.v_head_dim;
    attend.q = in[Q];
    attend.k = in[K];
    attend.v = attention->v_norm.gain ? normalize_values(ctx, in[K], in[V]) : in[V];
    attend.out = layer_scratch(ctx, width);
    attend.selected = attention->indexer.heads ? select_blocks(ctx, &attend) : NULL;
    engine->backend->attend(engine->backend, &attend);
    if (attention->gate.matrix) {
        struct strided gate = { in[OUTPUT_GATE], width }, out = { attend.out, width };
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

const struct mixer_kind mixer_shared_kv = { .needs = needs, .steps = { run } };
