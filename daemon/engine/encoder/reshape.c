/* The layers of a tower that only scale, add or move rows. */
#include "engine/encoder/layer.h"

#include <math.h>

static struct layer_plan plan_in_place(const struct climb *climb, const struct layer *layer, struct table in)
{
    (void)climb;
    if (layer->kind == LAYER_JOIN)
        return (struct layer_plan){ { in.rows / layer->count, in.width * layer->count } };
    in.rows += layer->kind == LAYER_APPEND ? layer->count : layer->kind == LAYER_DROP ? -layer->count : 0;
    return (struct layer_plan){ in, .moves = layer->kind == LAYER_TRANSPOSE };
}

static void normalize(struct rung *rung)
{
    rung_normalize(rung, rung->x);
}

static struct embed_op look_up(const struct rung *rung, const int32_t *entries, int rows, struct devmem *out)
{
    struct matrix table = weights_matrix(rung->climb->weights, (struct linear){ rung->layer->table });
    return (struct embed_op){ table, entries, rows, 1, out };
}

/* One of the two nearest of `side` places, and its weight, when they are stretched over `size`. */
static int neighbour(int at, int size, int side, bool later, float *weight)
{
    float place = fmaxf(((float)at + 0.5f) * ((float)side / (float)size) - 0.5f, 0), part = place - floorf(place);
    *weight *= later ? part : 1 - part;
    return MIN((int)place + later, side - 1);
}

static void add_places(struct rung *rung)
{
    struct extent grid = rung->climb->sheet->grid;
    int side = rung->layer->count, size = MAX(grid.width, grid.height);
    int32_t entries[BATCH_MAX_ROWS];
    float weights[BATCH_MAX_ROWS];
    for (int corner = 0; corner < 4; corner++) {
        for (int i = 0; i < rung->rows; i++) {
            struct extent at = patch_place(grid, rung->first + i, false);
            weights[i] = 1;
            entries[i] = neighbour(at.height, size, side, corner / 2, &weights[i]) * side;
            entries[i] += neighbour(at.width, size, side, corner % 2, &weights[i]);
        }
        struct embed_op op = look_up(rung, entries, rung->rows, rung->x);
        op.weights = weights;
        op.add = true;
        rung->climb->backend->embed(rung->climb->backend, &op);
    }
}

static void append(struct rung *rung)
{
    const struct climb *climb = rung->climb;
    int first = MAX(rung->first, climb->table.rows), count = rung->first + rung->rows - first;
    int32_t entries[BATCH_MAX_ROWS];
    for (int i = 0; i < count; i++)
        entries[i] = first + i - climb->table.rows;
    struct embed_op op = look_up(rung, entries, count, rows_at(climb->x, first, climb->table.width));
    if (count > 0)
        climb->backend->embed(climb->backend, &op);
}

static void transpose(struct rung *rung)
{
    const struct climb *climb = rung->climb;
    struct extent grid = climb->sheet->grid;
    int line = (climb->by_columns ? grid.width : grid.height) / UNIT_SIDE; /* in the new order */
    int lines = climb->table.rows / UNIT_PATCHES / line;
    int32_t picks[BATCH_MAX_ROWS];
    for (int i = 0, row = rung->first; i < rung->rows; i++, row++) {
        int unit = row / UNIT_PATCHES;
        picks[i] = (unit % line * lines + unit / line) * UNIT_PATCHES + row % UNIT_PATCHES;
    }
    climb->backend->gather(climb->backend,
                           &(struct gather_op){ climb->x, rung->out, picks, rung->rows, climb->table.width });
}

static void keep_or_recall(struct rung *rung)
{
    const struct climb *climb = rung->climb;
    bool recall = rung->layer->kind == LAYER_RECALL;
    struct devmem *kept = rows_at(climb->kept, rung->first, climb->table.width);
    int32_t picks[BATCH_MAX_ROWS];
    for (int i = 0; i < rung->rows; i++)
        picks[i] = i;
    struct gather_op op = {
        recall ? kept : rung->x, recall ? rung->x : kept, picks, rung->rows, climb->table.width, recall
    };
    climb->backend->gather(climb->backend, &op);
}

const struct layer_kind_ops layer_norm = { plan_in_place, normalize }, layer_places = { plan_in_place, add_places },
                            layer_append = { plan_in_place, append }, layer_drop = { plan_in_place },
                            layer_join = { plan_in_place }, layer_transpose = { plan_in_place, transpose },
                            layer_keep = { plan_in_place, keep_or_recall },
                            layer_recall = { plan_in_place, keep_or_recall };
