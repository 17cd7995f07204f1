/* Attention in three rounds: admit the new rows; attend, a tile of one key head's queries at a time; and merge, if the
 * pages may have been split. Spans of few queries and of many have a kernel each. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/ops.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { BLOCKS_PER_PROCESSOR = 2, MAX_SPLITS = 64 };

static struct page_layout layout_of(const struct heads *heads)
{
    int keys = roundup(heads->key_size, CHUNK_HALVES), values = roundup(heads->value_size, CHUNK_HALVES);
    return (struct page_layout){ keys, values, PAGE_POSITIONS * keys, PAGE_POSITIONS * (keys + values) };
}

size_t cuda_page_bytes(const struct backend *backend, const struct heads *heads)
{
    (void)backend;
    return (size_t)heads->keys * layout_of(heads).head_pitch * sizeof(uint16_t);
}

static int window_of(const struct attend_op *op)
{
    return op->window ?: INT_MAX;
}

static int ahead_of(const struct attend_op *op)
{
    return MIN(op->ahead, MOST_AHEAD);
}

/* The most keys that a query sees. */
static int reach_of(const struct attend_op *op)
{
    return (int)MIN((int64_t)window_of(op) + ahead_of(op), INT_MAX);
}

/* Of the positions that a span sees. */
static int end_of(const struct attend_op *op, const struct span *span)
{
    int end = span->position + span->rows;
    return op->ahead ? MIN(end + ahead_of(op), span->length) : end;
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
    return span->rows * (op->heads.queries / op->heads.keys);
}

static void admit(struct queue *queue, const struct attend_op *op, int rows)
{
    struct note places = queue_note(queue, rows * sizeof(struct admit_row));
    struct admit_row *noted = places.host;
    int row = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++)
        for (int at = span->position; at < span->position + span->rows; at++, row++)
            noted[row] = (struct admit_row){ (uint16_t *)span->pages[at / PAGE_POSITIONS], at % PAGE_POSITIONS,
                                             op->spots ? op->spots[row] : (struct spot){ at, at } };

    struct admit_arguments arguments = {
        .q = (float *)op->q,
        .k = (const float *)op->k,
        .v = (const float *)op->v,
        .rows = places.device,
        .q_gain = (const float *)op->q_norm.gain,
        .k_gain = (const float *)op->k_norm.gain,
        .heads = { op->q ? op->heads.queries : 0, op->k ? op->heads.keys : 0, op->heads.key_size,
                   op->heads.value_size },
        .layout = layout_of(&op->heads),
        .q_epsilon = op->q_norm.epsilon,
        .k_epsilon = op->k_norm.epsilon,
        .rotary_gain = op->rotary_gain,
        .pairs = op->rotary / 2,
    };
    if (arguments.pairs)
        arguments.frequencies = queue_note_of(queue, op->frequencies, arguments.pairs * sizeof(float));
    unsigned blocks = howmany(arguments.heads.queries + 2 * arguments.heads.keys, ADMIT_WARPS);
    queue_launch(queue, (struct launch){ &attend_admit, blocks, rows, 1, ADMIT_SHARED_BYTES }, &arguments,
                 sizeof arguments);
}

/* The spans that one kernel takes. */
struct crowd {
    bool many;
    const struct attend_kernel *kernel;
    int spans, queries, tiles, most_queries;
};

static bool belongs(const struct attend_op *op, const struct span *span, const struct crowd *crowd)
{
    return span->rows && (queries_of(op, span) > 2 * FEW_QUERIES) == crowd->many;
}

static struct crowd gather_crowd(const struct attend_op *op, bool many)
{
    int size = 0;
    while (attend_kernels[size][many].key_size < op->heads.key_size)
        size++;
    struct crowd crowd = { many, &attend_kernels[size][many] };
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        if (!belongs(op, span, &crowd))
            continue;
        int queries = queries_of(op, span);
        crowd.spans++;
        crowd.queries += queries;
        crowd.tiles += howmany(queries, crowd.kernel->tile_queries);
        crowd.most_queries = MAX(crowd.most_queries, queries);
    }
    return crowd;
}

static const struct attend_span *note_spans(struct queue *queue, const struct attend_op *op, const struct crowd *crowd)
{
    struct note note = queue_note(queue, crowd->spans * sizeof(struct attend_span));
    struct attend_span *noted = note.host;
    int row = 0, part = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; row += span++->rows) {
        if (!belongs(op, span, crowd))
            continue;
        int first_page = first_page_of(op, span), queries = queries_of(op, span);
        struct note pages = queue_growing_note(queue, page_list_bytes(op, span));
        memcpy(pages.host, span->pages + first_page, page_list_bytes(op, span));
        *noted++ =
            (struct attend_span){ pages.device, first_page, span->position, row, queries, part, end_of(op, span) };
        part += queries;
    }
    return note.device;
}

/* Enough to fill the card at the longest context, so that the grid stays the same as the context grows. */
static int count_splits(const struct card *card, const struct attend_op *op, const struct crowd *crowd, int slices)
{
    size_t split_bytes = (size_t)crowd->queries * op->heads.keys * (PART_HEAD + op->heads.value_size) * sizeof(float);
    int splits = MIN(BLOCKS_PER_PROCESSOR * card->processors / (crowd->tiles * op->heads.keys * slices), MAX_SPLITS);
    splits = MIN(splits, (int)(WORKSPACE_BYTES / split_bytes));
    splits = MIN(splits, reach_of(op) / (SPLIT_PAGES * PAGE_POSITIONS) + 1);
    return MAX(splits, 1);
}

static void attend_crowd(struct queue *queue, const struct attend_op *op, struct crowd crowd)
{
    if (!crowd.spans)
        return;
    const struct card *card = queue_card(queue);
    const struct attend_kernel *kernel = crowd.kernel;
    int slices = howmany(op->heads.value_size, kernel->value_size), splits = count_splits(card, op, &crowd, slices);
    struct attend_arguments arguments = {
        .q = (const uint32_t *)op->q,
        .out = (float *)op->out,
        .parts = card->workspace,
        .spans = note_spans(queue, op, &crowd),
        .sinks = (const float *)op->sinks,
        .heads = op->heads,
        .layout = layout_of(&op->heads),
        .group = op->heads.queries / op->heads.keys,
        .tile_queries = kernel->tile_queries,
        .splits = splits,
        .slices = slices,
        .window = window_of(op),
        .ahead = ahead_of(op),
        .scale = op->scale * (float)M_LOG2E,
    };
    struct launch tiles = { &kernel->kernel, howmany(crowd.most_queries, kernel->tile_queries) * splits,
                            op->heads.keys * slices, crowd.spans, kernel->shared };
    queue_launch(queue, tiles, &arguments, sizeof arguments);
    if (splits == 1)
        return;
    struct launch merge = { &attend_merge, howmany(crowd.most_queries * op->heads.value_size, attend_merge.threads),
                            op->heads.keys, crowd.spans };
    queue_launch(queue, merge, &arguments, sizeof arguments);
}

void cuda_attend(struct backend *backend, const struct attend_op *op)
{
    int rows = 0;
    uint64_t keys = 0;
    size_t note_bytes = roundup(op->rotary / 2 * sizeof(float), NOTE_ALIGNMENT);
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        rows += span->rows;
        note_bytes += roundup(sizeof(struct attend_span) + span->rows * sizeof(struct admit_row), NOTE_ALIGNMENT);
        if (!op->q)
            continue;
        keys += (uint64_t)span->rows * MIN(end_of(op, span), reach_of(op));
        note_bytes += roundup(page_list_bytes(op, span), NOTE_ALIGNMENT);
    }
    if (rows == 0)
        return;

    struct queue *queue = queue_begin(backend, note_bytes);
    admit(queue, op, rows);
    if (op->q) {
        attend_crowd(queue, op, gather_crowd(op, true));
        attend_crowd(queue, op, gather_crowd(op, false));
    }
    queue_end(queue, keys * op->heads.queries * (op->heads.key_size + op->heads.value_size));
}
