/* Attention in three phases: apply RoPE and store the new keys and values; attend, a tile of one KV head's queries at a
 * time; and merge, if the pages may have been split. Spans with few queries and with many use different kernels. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/ops.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { BLOCKS_PER_SM = 2, MAX_SPLITS = 64 };

static struct page_layout layout_of(const struct heads *heads)
{
    int keys = roundup(heads->head_dim, CHUNK_HALVES), values = roundup(heads->v_head_dim, CHUNK_HALVES);
    return (struct page_layout){ keys, values, PAGE_POSITIONS * keys, PAGE_POSITIONS * (keys + values) };
}

size_t cuda_page_bytes(const struct backend *backend, const struct heads *heads)
{
    (void)backend;
    return (size_t)heads->n_kv_heads * layout_of(heads).head_pitch * sizeof(uint16_t);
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

static int queries_of(const struct attend_op *op, const struct span *span)
{
    return span->rows * (op->heads.n_heads / op->heads.n_kv_heads);
}

static void rope_kv_store(struct queue *queue, const struct attend_op *op, int rows)
{
    struct graph_input places = queue_input(queue, rows * sizeof(struct kv_store_row));
    struct kv_store_row *described = places.host;
    int row = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++)
        for (int at = span->position; at < span->position + span->rows; at++, row++)
            described[row] = (struct kv_store_row){ (uint16_t *)span->pages[at / PAGE_POSITIONS], at % PAGE_POSITIONS,
                                                    op->pos2d ? op->pos2d[row] : (struct pos2d){ at, at } };

    struct kv_store_arguments arguments = {
        .q = (float *)op->q,
        .k = (const float *)op->k,
        .v = (const float *)op->v,
        .rows = places.device,
        .q_gain = (const float *)op->q_norm.gain,
        .k_gain = (const float *)op->k_norm.gain,
        .heads = { op->q ? op->heads.n_heads : 0, op->k ? op->heads.n_kv_heads : 0, op->heads.head_dim,
                   op->heads.v_head_dim },
        .layout = layout_of(&op->heads),
        .q_epsilon = op->q_norm.epsilon,
        .k_epsilon = op->k_norm.epsilon,
        .rotary_gain = op->rotary_gain,
        .pairs = op->rotary / 2,
    };
    if (arguments.pairs)
        arguments.frequencies = queue_input_copy(queue, op->frequencies, arguments.pairs * sizeof(float));
    unsigned blocks = howmany(arguments.heads.n_heads + 2 * arguments.heads.n_kv_heads, KV_STORE_WARPS);
    QUEUE_LAUNCH(queue, arguments, &rope_kv_store_kernel, blocks, rows, 1, KV_STORE_SHARED_BYTES);
}

/* The spans that one kernel takes. */
struct span_group {
    bool many;
    const struct attend_kernel *kernel;
    int spans, queries, tiles, max_queries;
};

static bool belongs(const struct attend_op *op, const struct span *span, const struct span_group *group)
{
    return span->rows && (queries_of(op, span) > 2 * FEW_QUERIES) == group->many;
}

static struct span_group group_spans(const struct attend_op *op, bool many)
{
    int size = 0;
    while (attend_kernels[size][many].head_dim < op->heads.head_dim)
        size++;
    struct span_group group = { many, &attend_kernels[size][many] };
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        if (!belongs(op, span, &group))
            continue;
        int queries = queries_of(op, span);
        group.spans++;
        group.queries += queries;
        group.tiles += howmany(queries, group.kernel->tile_queries);
        group.max_queries = MAX(group.max_queries, queries);
    }
    return group;
}

static const struct attend_span *describe_spans(struct queue *queue, const struct attend_op *op,
                                                const struct span_group *group)
{
    struct graph_input input = queue_input(queue, group->spans * sizeof(struct attend_span));
    struct attend_span *described = input.host;
    int row = 0, part = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; row += span++->rows) {
        if (!belongs(op, span, group))
            continue;
        int first_page = first_page_of(op, span), queries = queries_of(op, span);
        struct graph_input pages = queue_growing_input(queue, page_list_bytes(op, span));
        memcpy(pages.host, span->pages + first_page, page_list_bytes(op, span));
        *described++ =
            (struct attend_span){ pages.device, first_page, span->position, row, queries, part, end_of(op, span) };
        part += queries;
    }
    return input.device;
}

/* Enough splits to fill the GPU at the longest context, so that the grid stays the same as the context grows. */
static int count_splits(const struct device_info *device, const struct attend_op *op, const struct span_group *group,
                        int slices)
{
    size_t split_bytes =
        (size_t)group->queries * op->heads.n_kv_heads * (PART_HEAD + op->heads.v_head_dim) * sizeof(float);
    int splits = MIN(BLOCKS_PER_SM * device->sm_count / (group->tiles * op->heads.n_kv_heads * slices), MAX_SPLITS);
    splits = MIN(splits, (int)(SCRATCH_BYTES / split_bytes));
    splits = MIN(splits, max_visible_keys(op) / (SPLIT_PAGES * PAGE_POSITIONS) + 1);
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
        .layout = layout_of(&op->heads),
        .group = op->heads.n_heads / op->heads.n_kv_heads,
        .tile_queries = kernel->tile_queries,
        .splits = splits,
        .slices = slices,
        .window = window_of(op),
        .lookahead = lookahead_of(op),
        .scale = op->scale * (float)M_LOG2E,
    };
    int tiles = howmany(group.max_queries, kernel->tile_queries), kv_heads = op->heads.n_kv_heads;
    QUEUE_LAUNCH(queue, arguments, &kernel->kernel, tiles * splits, kv_heads * slices, group.spans, kernel->shared);
    int merge_blocks = howmany(group.max_queries * op->heads.v_head_dim, attend_merge.threads);
    if (splits > 1)
        QUEUE_LAUNCH(queue, arguments, &attend_merge, merge_blocks, kv_heads, group.spans);
}

void cuda_attend(struct backend *backend, const struct attend_op *op)
{
    int rows = 0;
    uint64_t keys = 0;
    size_t input_bytes = roundup(op->rotary / 2 * sizeof(float), INPUT_ALIGNMENT);
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        rows += span->rows;
        input_bytes += roundup(sizeof(struct attend_span) + span->rows * sizeof(struct kv_store_row), INPUT_ALIGNMENT);
        if (!op->q)
            continue;
        keys += (uint64_t)span->rows * MIN(end_of(op, span), max_visible_keys(op));
        input_bytes += roundup(page_list_bytes(op, span), INPUT_ALIGNMENT);
    }
    if (rows == 0)
        return;

    struct queue *queue = queue_begin(backend, input_bytes);
    rope_kv_store(queue, op, rows);
    if (op->q) {
        attend_span_group(queue, op, group_spans(op, true));
        attend_span_group(queue, op, group_spans(op, false));
    }
    queue_end(queue, keys * op->heads.n_heads * (op->heads.head_dim + op->heads.v_head_dim));
}
