#include "engine/encoder/layer.h"

/* A step's rows are a multiple of the first number, which every group divides. */
enum { ROW_GROUP = 16, LEAST_ROWS = 3 * ROW_GROUP };

static const struct layer_kind_ops *ops_of(const struct layer *layer)
{
    static const struct layer_kind_ops *const kinds[LAYER_KINDS] = {
        [LAYER_PROJECT] = &layer_project,     [LAYER_CONVOLVE] = &layer_convolve, [LAYER_NORM] = &layer_norm,
        [LAYER_ATTENTION] = &layer_attention, [LAYER_MLP] = &layer_mlp,           [LAYER_PLACES] = &layer_places,
        [LAYER_APPEND] = &layer_append,       [LAYER_DROP] = &layer_drop,         [LAYER_JOIN] = &layer_join,
        [LAYER_TRANSPOSE] = &layer_transpose, [LAYER_KEEP] = &layer_keep,         [LAYER_RECALL] = &layer_recall,
        [LAYER_CODES] = &layer_codes,
    };
    return kinds[layer->kind];
}

static size_t table_bytes(struct table table)
{
    return (size_t)table.rows * table.width * sizeof(float);
}

/* Steps of about a stride, and of about one size. */
static int step_rows(const struct climb *climb, const struct layer_plan *plan)
{
    uint64_t most = MIN(MAX(climb->backend->stride / MAX(plan->work, 1), LEAST_ROWS), BATCH_MAX_ROWS);
    int steps = howmany(plan->out.rows, (int)most / ROW_GROUP * ROW_GROUP);
    return roundup(howmany(plan->out.rows, steps), ROW_GROUP);
}

static int allocate(struct climb *climb, struct err *err)
{
    struct table table = climb->table;
    size_t tables = table_bytes(table), kept = 0, scratch = 0, spare = 0, pages = 0;
    for (const struct layer *layer = climb->tower->layers; layer < climb->tower->layers + climb->tower->layer_count;
         layer++) {
        struct layer_plan plan = ops_of(layer)->plan(climb, layer, table);
        size_t rows = step_rows(climb, &plan);
        table = plan.out;
        tables = MAX(tables, table_bytes(table));
        kept = layer->kind == LAYER_KEEP ? table_bytes(table) : kept;
        scratch = MAX(scratch, rows * plan.scratch * sizeof(float) + (size_t)MAX_RUNG_PARTS * 64);
        spare = MAX(spare, rows * spare_bytes(plan.widest));
        pages = MAX(pages, plan.pages);
    }
    struct devmem **places[] = {
        &climb->x, &climb->other, &climb->kept, &climb->scratch, &climb->spare, &climb->pages
    };
    size_t sizes[] = { tables, tables, kept, scratch, spare, pages }, total = 0;
    for (size_t i = 0; i < COUNT(sizes); i++)
        total += roundup(sizes[i], 64);
    if (account_allocate(climb->weights->account, total, "a tower's work", &climb->memory, err) < 0)
        return -1;
    for (size_t i = 0, at = 0; i < COUNT(sizes); at += roundup(sizes[i], 64), i++)
        *places[i] = devmem_at(climb->memory.at, at);
    return 0;
}

int climb_new(const struct tower *tower, struct weights *weights, const struct sheet *sheet, struct climb **ret,
              struct err *err)
{
    AUTO_FREE struct climb *climb = xcalloc(1, sizeof *climb);
    *climb = (struct climb){ tower, weights, weights->account->ledger->backend, sheet,
                             .table = { sheet->count, sheet->width } };
    if (allocate(climb, err) < 0)
        return -1;
    climb->backend->upload(climb->backend, climb->x, sheet->values, table_bytes(climb->table));
    *ret = TAKE(climb);
    return 0;
}

void climb_free(struct climb *climb)
{
    if (!climb)
        return;
    account_release(climb->weights->account, &climb->memory);
    free(climb->halves);
    free(climb);
}

/* Returns whether that ended the layer. */
static bool take_step(struct climb *climb, const struct layer *layer, const struct layer_plan *plan)
{
    int first = climb->rows_done, rows = MIN(step_rows(climb, plan), plan->out.rows - first);
    struct rung rung = { climb,
                         layer,
                         first,
                         rows,
                         rows_at(climb->x, MIN(first, climb->table.rows), climb->table.width),
                         rows_at(plan->moves ? climb->other : climb->x, first, plan->out.width),
                         climb->scratch };
    ops_of(layer)->run(&rung);
    climb->rows_done = (first + rows) % plan->out.rows;
    return climb->rows_done == 0 && ++climb->sweep > plan->sweeps;
}

bool climb_advance(struct climb *climb)
{
    const struct layer *layer = &climb->tower->layers[climb->layer];
    struct layer_plan plan = ops_of(layer)->plan(climb, layer, climb->table);
    if (ops_of(layer)->run && !take_step(climb, layer, &plan))
        return true;
    if (plan.moves) {
        struct devmem *made = climb->other;
        climb->other = climb->x;
        climb->x = made;
    }
    climb->table = plan.out;
    climb->by_columns ^= layer->kind == LAYER_TRANSPOSE;
    climb->sweep = 0;
    return ++climb->layer < climb->tower->layer_count;
}

int climb_height(const struct climb *climb)
{
    return climb->layer;
}

size_t climb_read(const struct climb *climb, float *out)
{
    climb->backend->download(climb->backend, out, climb->x, table_bytes(climb->table));
    return table_bytes(climb->table) / sizeof *out;
}

struct devmem *rung_scratch(struct rung *rung, size_t floats)
{
    struct devmem *taken = rung->scratch;
    rung->scratch = devmem_at(taken, roundup(rung->rows * floats * sizeof(float), 64));
    return taken;
}

struct input rung_input(const struct rung *rung, struct devmem *x)
{
    return (struct input){ x, rung->rows, rung->climb->spare };
}

struct devmem *rung_normalize(const struct rung *rung, struct devmem *out)
{
    const struct climb *climb = rung->climb;
    struct tower_norm norm = rung->layer->norm;
    struct normalize_op op = {
        .x = rung->x,
        .out = out,
        .rows = rung->rows,
        .width = climb->table.width,
        .norm = weights_norm(climb->weights, norm.rms),
        .bias = climb->weights->places[norm.bias],
        .centred = norm.bias,
    };
    climb->backend->normalize(climb->backend, &op);
    return out;
}

void rung_project(const struct rung *rung, struct devmem *x, struct linear linear, struct activation activation,
                  struct devmem *out)
{
    const struct climb *climb = rung->climb;
    struct project_op op = { rung_input(rung, x),     1, { weights_matrix(climb->weights, linear) }, { out }, 1,
                             .activation = activation };
    climb->backend->project(climb->backend, &op);
}
