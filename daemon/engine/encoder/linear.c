/* The layers of a tower that take each row, or a few neighbours, through matrices. */
#include "engine/encoder/layer.h"

static uint64_t size_of(const struct climb *climb, struct linear linear)
{
    struct matrix matrix = weights_matrix(climb->weights, linear);
    return (uint64_t)matrix.rows * matrix.cols;
}

static uint64_t work_of(const struct climb *climb, const struct dense *dense)
{
    return size_of(climb, dense->gate) + size_of(climb, dense->up) + size_of(climb, dense->down);
}

static struct layer_plan plan_project(const struct climb *climb, const struct layer *layer, struct table in)
{
    const struct dense *dense = &layer->dense;
    int width = weights_matrix(climb->weights, dense->down.matrix ? dense->down : dense->up).rows;
    return (struct layer_plan){
        { in.rows, width }, true, .scratch = dense->width, MAX(in.width, dense->width), work_of(climb, dense)
    };
}

static void project(struct rung *rung)
{
    const struct dense *dense = &rung->layer->dense;
    bool paired = weights_matrix(rung->climb->weights, dense->up).cols != rung->climb->table.width;
    struct devmem *hidden = dense->down.matrix ? rung_scratch(rung, dense->width) : rung->out;
    rung_project(rung, rung->x, paired ? rung->layer->paired_up : dense->up, dense->activation, hidden);
    if (dense->down.matrix)
        rung_project(rung, hidden, dense->down, (struct activation){ 0 }, rung->out);
}

static struct layer_plan plan_convolve(const struct climb *climb, const struct layer *layer, struct table in)
{
    struct matrix kernel = weights_matrix(climb->weights, layer->dense.up);
    return (struct layer_plan){ { howmany(in.rows, layer->stride), kernel.rows },
                                true,
                                .scratch = kernel.cols,
                                kernel.cols,
                                work_of(climb, &layer->dense) };
}

/* The host lays the taps side by side, with zeros past either end. */
static void convolve(struct rung *rung)
{
    const struct layer *layer = rung->layer;
    const struct climb *climb = rung->climb;
    struct backend *backend = climb->backend;
    size_t width = climb->table.width, unfolded_width = width * layer->taps;
    int first = rung->first * layer->stride - layer->padding, count = (rung->rows - 1) * layer->stride + layer->taps;
    int from = MAX(first, 0), to = MIN(first + count, climb->table.rows);
    AUTO_FREE float *in = xcalloc(count * width, sizeof *in);
    AUTO_FREE float *unfolded = xcalloc(rung->rows * unfolded_width, sizeof *unfolded);
    backend->download(backend, in + (from - first) * width, rows_at(climb->x, from, (int)width),
                      (to - from) * width * sizeof *in);
    for (int row = 0; row < rung->rows; row++)
        for (int tap = 0; tap < layer->taps; tap++)
            for (size_t i = 0; i < width; i++)
                unfolded[row * unfolded_width + i * layer->taps + tap] = in[(row * layer->stride + tap) * width + i];
    struct devmem *x = rung_scratch(rung, unfolded_width);
    backend->upload(backend, x, unfolded, rung->rows * unfolded_width * sizeof *unfolded);
    rung_project(rung, x, layer->dense.up, layer->dense.activation, rung->out);
}

static struct layer_plan plan_mlp(const struct climb *climb, const struct layer *layer, struct table in)
{
    return (struct layer_plan){ in, .scratch = in.width + layer->dense.width, MAX(in.width, layer->dense.width),
                                work_of(climb, &layer->dense) };
}

static void add_mlp(struct rung *rung)
{
    const struct climb *climb = rung->climb;
    struct mlp_op op = { .mlp = weights_mlp(climb->weights, &rung->layer->dense), .scale = 1, .out = rung->x };
    op.input = rung_input(rung, rung_normalize(rung, rung_scratch(rung, climb->table.width)));
    op.hidden = rung_scratch(rung, rung->layer->dense.width);
    climb->backend->mlp(climb->backend, &op);
}

const struct layer_kind_ops layer_project = { plan_project, project }, layer_convolve = { plan_convolve, convolve },
                            layer_mlp = { plan_mlp, add_mlp };
