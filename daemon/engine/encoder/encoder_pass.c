#include "engine/encoder/layer.h"

/* A step's rows are a multiple of ROW_GROUP, which the size of every attention group divides. */
enum { ROW_GROUP = 16, MIN_ROWS = 3 * ROW_GROUP };

static const struct layer_kind_ops *ops_of(const struct layer *layer)
{
    static const struct layer_kind_ops *const kinds[LAYER_KINDS] = {
        [LAYER_LINEAR] = &encoder_layer_project, [LAYER_CONV1D] = &encoder_layer_convolve,
        [LAYER_NORM] = &encoder_layer_norm,      [LAYER_ATTENTION] = &encoder_layer_attention,
        [LAYER_MLP] = &encoder_layer_mlp,        [LAYER_POSITIONS] = &encoder_layer_positions,
        [LAYER_APPEND] = &encoder_layer_append,  [LAYER_DROP] = &encoder_layer_drop,
        [LAYER_MERGE] = &encoder_layer_join,     [LAYER_TRANSPOSE] = &encoder_layer_transpose,
        [LAYER_SAVE_SKIP] = &encoder_layer_keep, [LAYER_ADD_SKIP] = &encoder_layer_recall,
        [LAYER_RVQ] = &encoder_layer_codes,
    };
    return kinds[layer->kind];
}

static size_t table_bytes(struct table table)
{
    return (size_t)table.rows * table.width * sizeof(float);
}

/* Cuts a layer into steps of about equal size, each within the backend's time slice. */
static int step_rows(const struct encoder_pass *encoder, const struct layer_plan *plan)
{
    uint64_t max = MIN(MAX(encoder->backend->slice_macs / MAX(plan->work, 1), MIN_ROWS), BATCH_MAX_ROWS);
    int steps = howmany(plan->out.rows, (int)max / ROW_GROUP * ROW_GROUP);
    return roundup(howmany(plan->out.rows, steps), ROW_GROUP);
}

static int allocate(struct encoder_pass *encoder, struct err *err)
{
    struct table table = encoder->table;
    size_t tables = table_bytes(table), kept = 0, scratch = 0, workspace = 0, pages = 0;
    for (const struct layer *layer = encoder->tower->layers;
         layer < encoder->tower->layers + encoder->tower->layer_count; layer++) {
        struct layer_plan plan = ops_of(layer)->plan(encoder, layer, table);
        size_t rows = step_rows(encoder, &plan);
        table = plan.out;
        tables = MAX(tables, table_bytes(table));
        kept = layer->kind == LAYER_SAVE_SKIP ? table_bytes(table) : kept;
        scratch = MAX(scratch, rows * plan.scratch * sizeof(float) + (size_t)MAX_STEP_SCRATCH_PARTS * 64);
        workspace = MAX(workspace, rows * workspace_bytes(plan.widest));
        pages = MAX(pages, plan.pages);
    }
    struct devmem **places[] = { &encoder->x,       &encoder->other,     &encoder->kept,
                                 &encoder->scratch, &encoder->workspace, &encoder->pages };
    size_t sizes[] = { tables, tables, kept, scratch, workspace, pages }, total = 0;
    for (size_t i = 0; i < COUNT(sizes); i++)
        total += roundup(sizes[i], 64);
    if (account_allocate(encoder->weights->account, total, "a tower's work", &encoder->memory, err) < 0)
        return -1;
    for (size_t i = 0, at = 0; i < COUNT(sizes); at += roundup(sizes[i], 64), i++)
        *places[i] = devmem_at(encoder->memory.at, at);
    return 0;
}

int encoder_pass_new(const struct tower *tower, struct weights *weights, const struct mm_chunk *chunk,
                     struct encoder_pass **ret, struct err *err)
{
    AUTO_FREE struct encoder_pass *encoder = xcalloc(1, sizeof *encoder);
    *encoder = (struct encoder_pass){ tower, weights, weights->account->budget->backend, chunk,
                                      .table = { chunk->count, chunk->width } };
    if (allocate(encoder, err) < 0)
        return -1;
    encoder->backend->upload(encoder->backend, encoder->x, chunk->values, table_bytes(encoder->table));
    *ret = TAKE(encoder);
    return 0;
}

void encoder_pass_free(struct encoder_pass *encoder)
{
    if (!encoder)
        return;
    account_release(encoder->weights->account, &encoder->memory);
    free(encoder->halves);
    free(encoder);
}

/* Returns whether this step ended the layer. */
static bool take_step(struct encoder_pass *encoder, const struct layer *layer, const struct layer_plan *plan)
{
    int first = encoder->rows_done, rows = MIN(step_rows(encoder, plan), plan->out.rows - first);
    struct encoder_step step = { encoder,
                                 layer,
                                 first,
                                 rows,
                                 rows_at(encoder->x, MIN(first, encoder->table.rows), encoder->table.width),
                                 rows_at(plan->moves ? encoder->other : encoder->x, first, plan->out.width),
                                 encoder->scratch };
    ops_of(layer)->run(&step);
    encoder->rows_done = (first + rows) % plan->out.rows;
    return encoder->rows_done == 0 && ++encoder->sweep > plan->sweeps;
}

bool encoder_pass_advance(struct encoder_pass *encoder)
{
    const struct layer *layer = &encoder->tower->layers[encoder->layer];
    struct layer_plan plan = ops_of(layer)->plan(encoder, layer, encoder->table);
    if (ops_of(layer)->run && !take_step(encoder, layer, &plan))
        return true;
    if (plan.moves) {
        struct devmem *made = encoder->other;
        encoder->other = encoder->x;
        encoder->x = made;
    }
    encoder->table = plan.out;
    encoder->by_columns ^= layer->kind == LAYER_TRANSPOSE;
    encoder->sweep = 0;
    return ++encoder->layer < encoder->tower->layer_count;
}

int encoder_pass_layers_done(const struct encoder_pass *encoder)
{
    return encoder->layer;
}

size_t encoder_pass_read(const struct encoder_pass *encoder, float *out)
{
    encoder->backend->download(encoder->backend, out, encoder->x, table_bytes(encoder->table));
    return table_bytes(encoder->table) / sizeof *out;
}

struct devmem *encoder_step_scratch(struct encoder_step *step, size_t floats)
{
    struct devmem *taken = step->scratch;
    step->scratch = devmem_at(taken, roundup(step->rows * floats * sizeof(float), 64));
    return taken;
}

struct input encoder_step_input(const struct encoder_step *step, struct devmem *x)
{
    return (struct input){ x, step->rows, step->encoder->workspace };
}

struct devmem *encoder_step_normalize(const struct encoder_step *step, struct devmem *out)
{
    const struct encoder_pass *encoder = step->encoder;
    struct tower_norm norm = step->layer->norm;
    struct normalize_op op = {
        .x = step->x,
        .out = out,
        .rows = step->rows,
        .width = encoder->table.width,
        .norm = weights_norm(encoder->weights, norm.rms),
        .bias = encoder->weights->places[norm.bias],
        .centered = norm.bias,
    };
    encoder->backend->normalize(encoder->backend, &op);
    return out;
}

void encoder_step_project(const struct encoder_step *step, struct devmem *x, struct linear linear,
                          struct activation activation, struct devmem *out)
{
    const struct encoder_pass *encoder = step->encoder;
    struct matmul_op op = { encoder_step_input(step, x), 1, { weights_matrix(encoder->weights, linear) }, { out }, 1,
                            .activation = activation };
    encoder->backend->matmul(encoder->backend, &op);
}
