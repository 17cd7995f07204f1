/* An encoder's attention. Where a row attends to rows beyond its own step, a first sweep stores every key and a second
 * attends. */
#include "engine/encoder/layer.h"

static bool sweeps_twice(const struct layer *layer)
{
    return layer->lookahead && !layer->count;
}

static struct layer_plan plan(const struct encoder_pass *encoder, const struct layer *layer, struct table in)
{
    const struct heads *heads = &layer->attention.heads;
    uint64_t size = heads->head_dim + heads->v_head_dim;
    int64_t seen = MIN(layer->count ?: in.rows, (int64_t)(layer->attention.window ?: INT_MAX) + layer->lookahead);
    int pages = layer->count ? MIN(in.rows, BATCH_MAX_ROWS) / layer->count : howmany(in.rows, PAGE_POSITIONS);
    return (struct layer_plan){
        .out = in,
        .sweeps = sweeps_twice(layer),
        .scratch = in.width + (heads->n_heads + heads->n_kv_heads) * size,
        .widest = MAX(in.width, heads->n_heads * heads->v_head_dim),
        .work = heads->n_heads * size * (in.width + seen),
        .pages = pages * roundup(encoder->backend->page_bytes(encoder->backend, heads), 64),
    };
}

/* Projects whichever of q, k and v this sweep needs. */
static void project_heads(struct encoder_step *step, struct attend_op *attend)
{
    const struct encoder_pass *encoder = step->encoder;
    const struct attention *attention = &step->layer->attention;
    const struct linear linears[] = { attention->q, attention->k, attention->v };
    struct devmem **outs[] = { &attend->q, &attend->k, &attend->v };
    struct matmul_op op = { encoder_step_input(
                                step, encoder_step_normalize(step, encoder_step_scratch(step, encoder->table.width))),
                            .scale = 1 };
    for (int i = 0; i < 3; i++) {
        if (sweeps_twice(step->layer) && (i == 0) != (encoder->sweep == 1))
            continue;
        op.matrices[op.count] = weights_matrix(encoder->weights, linears[i]);
        *outs[i] = op.outs[op.count] = encoder_step_scratch(step, op.matrices[op.count].rows);
        op.count++;
    }
    encoder->backend->matmul(encoder->backend, &op);
}

/* Each group of rows that attend only to one another is a sequence of its own, in one page. */
static int list_spans(const struct encoder_step *step, struct devmem *const *pages, struct span *spans)
{
    int group = step->layer->count;
    for (int i = 0; group && i < step->rows / group; i++)
        spans[i] = (struct span){ group, 0, pages + i, group };
    if (!group)
        *spans = (struct span){ step->rows, step->first, pages, step->encoder->table.rows };
    return group ? step->rows / group : 1;
}

static void run(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    const struct layer *layer = step->layer;
    const struct attention *attention = &layer->attention;
    struct backend *backend = encoder->backend;
    size_t page_bytes = roundup(backend->page_bytes(backend, &attention->heads), 64);
    size_t page_count = plan(encoder, layer, encoder->table).pages / page_bytes;
    AUTO_FREE struct devmem **pages = xcalloc(page_count, sizeof *pages);
    for (size_t i = 0; i < page_count; i++)
        pages[i] = devmem_at(encoder->pages, i * page_bytes);
    struct pos2d pos2d[BATCH_MAX_ROWS];
    for (int i = 0; layer->rope_2d && i < step->rows; i++) {
        struct extent at = patch_position(encoder->chunk->grid, step->first + i, encoder->by_columns);
        pos2d[i] = (struct pos2d){ at.height, at.width };
    }

    struct span spans[BATCH_MAX_ROWS];
    struct attend_op attend = weights_attend_op(encoder->weights, attention);
    attend.spans = spans;
    attend.span_count = list_spans(step, pages, spans);
    attend.lookahead = layer->lookahead;
    attend.pos2d = layer->rope_2d ? pos2d : NULL;
    attend.out = encoder_step_scratch(step, (size_t)attention->heads.n_heads * attention->heads.v_head_dim);
    project_heads(step, &attend);
    backend->attend(backend, &attend);
    struct matmul_op add = { encoder_step_input(step, attend.out),
                             1,
                             { weights_matrix(encoder->weights, attention->out) },
                             { step->x },
                             1,
                             .add = true };
    if (attend.q)
        backend->matmul(backend, &add);
}

const struct layer_kind_ops encoder_layer_attention = { plan, run };
