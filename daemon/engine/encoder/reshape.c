/* The encoder layers that only scale, add or move rows. */
#include "engine/encoder/layer.h"

#include <math.h>

static struct layer_plan plan_in_place(UNUSED const struct encoder_pass *encoder, const struct layer *layer,
                                       struct table in)
{
    if (layer->kind == LAYER_MERGE)
        return (struct layer_plan){ { in.rows / layer->count, in.width * layer->count } };
    in.rows += layer->kind == LAYER_APPEND ? layer->count : layer->kind == LAYER_DROP ? -layer->count : 0;
    return (struct layer_plan){ in, .moves = layer->kind == LAYER_TRANSPOSE };
}

static void normalize(struct encoder_step *step)
{
    encoder_step_normalize(step, step->x);
}

static struct embed_op look_up(const struct encoder_step *step, const int32_t *entries, int rows, struct devmem *out)
{
    struct matrix table = weights_matrix(step->encoder->weights, (struct linear){ step->layer->table });
    return (struct embed_op){ table, entries, rows, 1, out };
}

/* Bilinear interpolation along one axis: one of the two nearest of `side` positions when they are stretched over
 * `size`, and its weight. */
static int neighbour(int at, int size, int side, bool later, float *weight)
{
    float place = fmaxf(((float)at + 0.5f) * ((float)side / (float)size) - 0.5f, 0), part = place - floorf(place);
    *weight *= later ? part : 1 - part;
    return MIN((int)place + later, side - 1);
}

static void add_places(struct encoder_step *step)
{
    struct extent grid = step->encoder->chunk->grid;
    int side = step->layer->count, size = MAX(grid.width, grid.height);
    int32_t entries[BATCH_MAX_ROWS];
    float weights[BATCH_MAX_ROWS];
    for (int corner = 0; corner < 4; corner++) {
        for (int i = 0; i < step->rows; i++) {
            struct extent at = patch_position(grid, step->first + i, false);
            weights[i] = 1;
            entries[i] = neighbour(at.height, size, side, corner / 2, &weights[i]) * side;
            entries[i] += neighbour(at.width, size, side, corner % 2, &weights[i]);
        }
        struct embed_op op = look_up(step, entries, step->rows, step->x);
        op.weights = weights;
        op.add = true;
        step->encoder->backend->embed(step->encoder->backend, &op);
    }
}

static void append(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    int first = MAX(step->first, encoder->table.rows), count = step->first + step->rows - first;
    int32_t entries[BATCH_MAX_ROWS];
    for (int i = 0; i < count; i++)
        entries[i] = first + i - encoder->table.rows;
    struct embed_op op = look_up(step, entries, count, rows_at(encoder->x, first, encoder->table.width));
    if (count > 0)
        encoder->backend->embed(encoder->backend, &op);
}

static void transpose(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    struct extent grid = encoder->chunk->grid;
    int line = (encoder->by_columns ? grid.width : grid.height) / MERGE_SIZE; /* units in a line of the new order */
    int lines = encoder->table.rows / MERGED_PATCHES / line;
    int32_t picks[BATCH_MAX_ROWS];
    for (int i = 0, row = step->first; i < step->rows; i++, row++) {
        int unit = row / MERGED_PATCHES;
        picks[i] = (unit % line * lines + unit / line) * MERGED_PATCHES + row % MERGED_PATCHES;
    }
    encoder->backend->gather(encoder->backend,
                             &(struct gather_op){ encoder->x, step->out, picks, step->rows, encoder->table.width });
}

static void keep_or_recall(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    bool recall = step->layer->kind == LAYER_ADD_SKIP;
    struct devmem *kept = rows_at(encoder->kept, step->first, encoder->table.width);
    int32_t picks[BATCH_MAX_ROWS];
    for (int i = 0; i < step->rows; i++)
        picks[i] = i;
    struct gather_op op = {
        recall ? kept : step->x, recall ? step->x : kept, picks, step->rows, encoder->table.width, recall
    };
    encoder->backend->gather(encoder->backend, &op);
}

const struct layer_kind_ops encoder_layer_norm = { plan_in_place, normalize },
                            encoder_layer_positions = { plan_in_place, add_places },
                            encoder_layer_append = { plan_in_place, append }, encoder_layer_drop = { plan_in_place },
                            encoder_layer_join = { plan_in_place },
                            encoder_layer_transpose = { plan_in_place, transpose },
                            encoder_layer_keep = { plan_in_place, keep_or_recall },
                            encoder_layer_recall = { plan_in_place, keep_or_recall };
