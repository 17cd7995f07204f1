/* Attention in three phases: apply RoPE and store the new keys and values; attend, a tile of one KV head's queries at a
 * time; and merge, if the pages may have been split. Spans with few queries, spans with many and sparse rows
 * are launched apart. A step of decoding does all three in one launch, if its heads are small. */
#include "kernels/cuda/attention/op_attention.h"

#include "kernels/cuda/ops.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { BLOCKS_PER_SM = 2, MAX_SPLITS = 64 };

size_t cuda_page_bytes(const struct backend *backend, const struct heads *heads)
{
    (void)backend;
    return roundup(page_halves(heads) * sizeof(uint16_t), 64);
}

static int window_of(const struct attend_op *op)
{
    return op->window ?: INT_MAX;
}

static int lookahead_of(const struct attend_op *op)
{
    return MIN(op->lookahead, MAX_LOOKAHEAD);
}

/* The most keys that a query sees. */
static int max_visible_keys(const struct attend_op *op)
{
    if (op->selected)
        return (op->top_k + 1) * op->heads.index_block - 1;
    return (int)MIN((int64_t)window_of(op) + lookahead_of(op), INT_MAX);
}

/* One past the last position that a span sees. */
static int end_of(const struct attend_op *op, const struct span *span)
{
    int end = span->position + span->rows;
    return op->lookahead ? MIN(end + lookahead_of(op), span->length) : end;
}

static int first_page_of(const struct attend_op *op, const struct span *span)
{
    return MAX(span->position + 1 - window_of(op), 0) / PAGE_POSITIONS;
}

static size_t page_list_bytes(const struct attend_op *op, const struct span *span)
{
    return (howmany(end_of(op, span), PAGE_POSITIONS) - first_page_of(op, span)) * sizeof *span->pages;
}

static float temperature_at(const struct attend_op *op, int position)
{
    int periods = op->temperature_length ? position / op->temperature_length : 0;
    return periods ? 1 + op->temperature_beta * logf(1 + (float)periods) : 1;
}

size_t rope_kv_store_input_bytes(int rows, int rotary)
{
    return roundup(rows * sizeof(struct kv_store_row), INPUT_ALIGNMENT) +
           roundup(rotary / 2 * sizeof(float), INPUT_ALIGNMENT);
}

static struct kv_store_arguments describe_store(struct queue *queue, const struct attend_op *op, int rows)
{
    struct graph_input places = queue_input(queue, rows * sizeof(struct kv_store_row));
    struct kv_store_row *described = places.host;
    int row = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++)
        for (int at = span->position; at < span->position + span->rows; at++, row++)
            described[row] =
                (struct kv_store_row){ (uint16_t *)span->pages[at / PAGE_POSITIONS], at % PAGE_POSITIONS,
                                       temperature_at(op, at), op->pos2d ? op->pos2d[row] : (struct pos2d){ at, at } };

    struct kv_store_arguments arguments = {
        .q = (float *)op->q,
        .k = (const float *)op->k,
        .v = op->heads.latent ? NULL : (const float *)op->v,
        .rows = places.device,
        .q_gain = (const float *)op->q_norm.gain,
        .k_gain = (const float *)op->k_norm.gain,
        .heads = { op->q ? op->heads.n_heads : 0, op->k ? op->heads.n_kv_heads : 0, op->heads.head_dim,
                   op->heads.v_head_dim },
        .layout = page_layout_of(&op->heads),
        .q_epsilon = op->q_norm.epsilon,
        .k_epsilon = op->k_norm.epsilon,
        .rotary_gain = op->rotary_gain,
        .pairs = op->rotary / 2,
    };
    if (arguments.pairs)
        arguments.frequencies = queue_input_copy(queue, op->frequencies, arguments.pairs * sizeof(float));
    return arguments;
}

void rope_kv_store(struct queue *queue, const struct attend_op *op, int rows)
{
    struct kv_store_arguments arguments = describe_store(queue, op, rows);
    unsigned blocks = howmany(arguments.heads.n_heads + 2 * arguments.heads.n_kv_heads, KV_STORE_WARPS);
    QUEUE_LAUNCH(queue, arguments, &rope_kv_store_kernel, blocks, rows, 1, KV_STORE_SHARED_BYTES);
}

enum span_kind { MANY, FEW, SPARSE };

/* The spans that one launch takes. */
struct span_group {
    enum span_kind kind;
    const struct attend_kernel *kernel;
    int spans, queries, tiles, max_queries;
    bool fused; /* `kernel` is one of attend_fused_kernels */
};

static int group_of(const struct attend_op *op)
{
    return op->heads.n_heads / op->heads.n_kv_heads;
}

/* The rows of a span that are of this kind: either its last ones, which are sparse, or those before them. */
static struct span rows_of_kind(const struct attend_op *op, struct span span, enum span_kind kind)
{
    int dense = op->selected ? dense_rows(&op->heads, op->top_k, &span) : span.rows;
    if (kind == SPARSE)
        return (struct span){ span.rows - dense, span.position + dense, span.pages };
    span.rows = (dense * group_of(op) > 2 * FEW_QUERIES) == (kind == MANY) ? dense : 0;
    return span;
}

static const struct attend_kernel *kernel_for(const struct heads *heads, enum span_kind kind)
{
    if (heads->latent)
        return &attend_latent_kernel;
    bool wide = kind == SPARSE || heads->head_dim > attend_kernels[ATTEND_SIZES - 1]->head_dim;
    const struct attend_kernel(*sizes)[2] = wide ? attend_wide_kernels : attend_kernels;
    while ((*sizes)[kind == MANY].head_dim < heads->head_dim)
        sizes++;
    return &(*sizes)[kind == MANY];
}

/* NULL, or the kernel that does the whole operation in one launch. */
static const struct attend_kernel *fused_kernel_for(const struct attend_op *op, int rows)
{
    const struct heads *heads = &op->heads;
    if (!op->q || !op->k || op->selected || op->lookahead || heads->latent || group_of(op) > FUSED_QUERIES)
        return NULL;
    for (int i = 0; i < op->span_count; i++)
        if (op->spans[i].rows != 1)
            return NULL;
    for (const struct attend_kernel *each = attend_fused_kernels; each < attend_fused_kernels + FUSED_SIZES; each++)
        if (heads->head_dim <= each->head_dim && heads->v_head_dim <= each->v_head_dim &&
            group_of(op) * howmany(heads->v_head_dim, MERGED_AT_ONCE) <= each->kernel.threads &&
            rows * heads->n_kv_heads <= COUNTERS)
            return each;
    return NULL;
}

static struct span_group group_spans(const struct attend_op *op, enum span_kind kind)
{
    struct span_group group = { kind, kernel_for(&op->heads, kind) };
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        int rows = rows_of_kind(op, *span, kind).rows;
        if (!rows)
            continue;
        int spans = kind == SPARSE ? rows : 1, queries = rows / spans * group_of(op);
        group.spans += spans;
        group.queries += spans * queries;
        group.tiles += spans * howmany(queries, group.kernel->tile_queries);
        group.max_queries = MAX(group.max_queries, queries);
    }
    return group;
}

/* Makes a span of one of the rows that `all` describes. */
static struct attend_span sparse_row(const struct attend_op *op, struct attend_span all, int index)
{
    struct attend_span row = all;
    int position = all.position + index;
    row.first_row += index;
    row.selected = (const int32_t *)op->selected + (size_t)row.first_row * op->top_k;
    row.top_k = op->top_k;
    row.unfinished = index_blocks(&op->heads, position);
    row.end = op->top_k * op->heads.index_block + (position + 1) % op->heads.index_block;
    row.position = row.end - 1;
    row.queries = group_of(op);
    row.first_part += index * row.queries;
    return row;
}

static const struct attend_span *describe_spans(struct queue *queue, const struct attend_op *op,
                                                const struct span_group *group)
{
    struct graph_input input = queue_input(queue, group->spans * sizeof(struct attend_span));
    struct attend_span *described = input.host;
    int row = 0, part = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; row += span++->rows) {
        struct span own = rows_of_kind(op, *span, group->kind);
        if (!own.rows)
            continue;
        struct graph_input pages = queue_growing_input(queue, page_list_bytes(op, &own));
        struct attend_span all = { .pages = pages.device,
                                   .first_page = first_page_of(op, &own),
                                   .position = own.position,
                                   .first_row = row + own.position - span->position,
                                   .queries = own.rows * group_of(op),
                                   .first_part = part,
                                   .end = end_of(op, &own) };
        memcpy(pages.host, own.pages + all.first_page, page_list_bytes(op, &own));
        part += all.queries;
        if (group->kind != SPARSE)
            *described++ = all;
        for (int i = 0; group->kind == SPARSE && i < own.rows; i++)
            *described++ = sparse_row(op, all, i);
    }
    return input.device;
}

/* The graph inputs of the spans of one kind. */
static size_t span_input_bytes(const struct attend_op *op, enum span_kind kind)
{
    size_t bytes = roundup(group_spans(op, kind).spans * sizeof(struct attend_span), INPUT_ALIGNMENT);
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        struct span own = rows_of_kind(op, *span, kind);
        bytes += own.rows ? roundup(page_list_bytes(op, &own), INPUT_ALIGNMENT) : 0;
    }
    return bytes;
}

/* Enough splits to fill the GPU at the longest context, so that the grid stays the same as the context grows. */
static int count_splits(const struct device_info *device, const struct attend_op *op, const struct span_group *group,
                        int slices)
{
    size_t split_bytes =
        (size_t)group->queries * op->heads.n_kv_heads * (PART_HEAD + op->heads.v_head_dim) * sizeof(float);
    int splits = MIN(BLOCKS_PER_SM * device->sm_count / (group->tiles * op->heads.n_kv_heads * slices), MAX_SPLITS);
    splits = MIN(splits, (int)(SCRATCH_BYTES / split_bytes));
    splits = MIN(splits, max_visible_keys(op) / (group->kernel->split_pages * PAGE_POSITIONS) + 1);
    return MAX(splits, 1);
}

static void attend_span_group(struct queue *queue, const struct attend_op *op, struct span_group group)
{
    if (!group.spans)
        return;
    const struct device_info *device = queue_device(queue);
    const struct attend_kernel *kernel = group.kernel;
    int slices = howmany(op->heads.v_head_dim, kernel->v_head_dim), splits = count_splits(device, op, &group, slices);
    struct attend_arguments arguments = {
        .q = (const uint32_t *)op->q,
        .out = (float *)op->out,
        .parts = device->scratch,
        .spans = describe_spans(queue, op, &group),
        .sinks = (const float *)op->sinks,
        .heads = op->heads,
        .layout = page_layout_of(&op->heads),
        .group = group_of(op),
        .tile_queries = kernel->tile_queries,
        .splits = splits,
        .slices = slices,
        .window = window_of(op),
        .lookahead = lookahead_of(op),
        .scale = op->scale * (float)M_LOG2E,
        .split_pages = group.kind != MANY && splits > 1 ? 1 : kernel->split_pages,
    };
    if (group.fused) {
        arguments.store = describe_store(queue, op, group.spans);
        arguments.counters = device->counters;
    }
    int tiles = howmany(group.max_queries, kernel->tile_queries), kv_heads = op->heads.n_kv_heads;
    QUEUE_LAUNCH(queue, arguments, &kernel->kernel, tiles * splits, kv_heads * slices, group.spans, kernel->shared);
    int merge_blocks = howmany(group.max_queries * op->heads.v_head_dim, attend_merge.threads);
    if (splits > 1 && !group.fused)
        QUEUE_LAUNCH(queue, arguments, &attend_merge, merge_blocks, kv_heads, group.spans);
}

void cuda_attend(struct backend *backend, const struct attend_op *op)
{
    int rows = 0;
    uint64_t keys = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        rows += span->rows;
        keys += op->q ? (uint64_t)span->rows * MIN(end_of(op, span), max_visible_keys(op)) : 0;
    }
    if (rows == 0)
        return;

    size_t input_bytes = rope_kv_store_input_bytes(rows, op->rotary);
    for (enum span_kind kind = MANY; op->q && kind <= SPARSE; kind++)
        input_bytes += span_input_bytes(op, kind);
    struct queue *queue = queue_begin(backend, input_bytes);
    const struct attend_kernel *fused = fused_kernel_for(op, rows);
    if (fused) {
        attend_span_group(
            queue, op, (struct span_group){ FEW, fused, rows, rows * group_of(op), rows, group_of(op), .fused = true });
    } else {
        rope_kv_store(queue, op, rows);
        for (enum span_kind kind = MANY; op->q && kind <= SPARSE; kind++)
            attend_span_group(queue, op, group_spans(op, kind));
    }
    queue_end(queue, keys * op->heads.n_heads * (op->heads.head_dim + op->heads.v_head_dim));
}
