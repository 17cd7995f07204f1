/* The encoder layers that multiply each row, or a few neighbouring rows, by matrices. */
#include "engine/encoder/layer.h"

static uint64_t size_of(const struct encoder_pass *encoder, struct linear linear)
{
    struct matrix matrix = weights_matrix(encoder->weights, linear);
    return (uint64_t)matrix.rows * matrix.cols;
}

static uint64_t work_of(const struct encoder_pass *encoder, const struct mlp *mlp)
{
    return size_of(encoder, mlp->gate) + size_of(encoder, mlp->up) + size_of(encoder, mlp->down);
}

static struct layer_plan plan_project(const struct encoder_pass *encoder, const struct layer *layer, struct table in)
{
    const struct mlp *mlp = &layer->mlp;
    int width = weights_matrix(encoder->weights, mlp->down.matrix ? mlp->down : mlp->up).rows;
    return (struct layer_plan){ { in.rows, width },
                                true,
                                .scratch = mlp->intermediate_size,
                                MAX(in.width, mlp->intermediate_size),
                                work_of(encoder, mlp) };
}

static void matmul(struct encoder_step *step)
{
    const struct mlp *mlp = &step->layer->mlp;
    bool paired = weights_matrix(step->encoder->weights, mlp->up).cols != step->encoder->table.width;
    struct devmem *hidden = mlp->down.matrix ? encoder_step_scratch(step, mlp->intermediate_size) : step->out;
    encoder_step_project(step, step->x, paired ? step->layer->paired_up : mlp->up, mlp->activation, hidden);
    if (mlp->down.matrix)
        encoder_step_project(step, hidden, mlp->down, (struct activation){ 0 }, step->out);
}

static struct layer_plan plan_convolve(const struct encoder_pass *encoder, const struct layer *layer, struct table in)
{
    struct matrix kernel = weights_matrix(encoder->weights, layer->mlp.up);
    return (struct layer_plan){ { howmany(in.rows, layer->stride), kernel.rows },
                                true,
                                .scratch = kernel.cols,
                                kernel.cols,
                                work_of(encoder, &layer->mlp) };
}

/* The host lays each row's taps side by side (im2col), with zeros past either end. */
static void convolve(struct encoder_step *step)
{
    const struct layer *layer = step->layer;
    const struct encoder_pass *encoder = step->encoder;
    struct backend *backend = encoder->backend;
    size_t width = encoder->table.width, unfolded_width = width * layer->taps;
    int first = step->first * layer->stride - layer->padding, count = (step->rows - 1) * layer->stride + layer->taps;
    int from = MAX(first, 0), to = MIN(first + count, encoder->table.rows);
    AUTO_FREE float *in = xcalloc(count * width, sizeof *in);
    AUTO_FREE float *unfolded = xcalloc(step->rows * unfolded_width, sizeof *unfolded);
    backend->download(backend, in + (from - first) * width, rows_at(encoder->x, from, (int)width),
                      (to - from) * width * sizeof *in);
    for (int row = 0; row < step->rows; row++)
        for (int tap = 0; tap < layer->taps; tap++)
            for (size_t i = 0; i < width; i++)
                unfolded[row * unfolded_width + i * layer->taps + tap] = in[(row * layer->stride + tap) * width + i];
    struct devmem *x = encoder_step_scratch(step, unfolded_width);
    backend->upload(backend, x, unfolded, step->rows * unfolded_width * sizeof *unfolded);
    encoder_step_project(step, x, layer->mlp.up, layer->mlp.activation, step->out);
}

static struct layer_plan plan_mlp(const struct encoder_pass *encoder, const struct layer *layer, struct table in)
{
    return (struct layer_plan){ in, .scratch = in.width + layer->mlp.intermediate_size,
                                MAX(in.width, layer->mlp.intermediate_size), work_of(encoder, &layer->mlp) };
}

static void add_mlp(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    struct mlp_op op = { .mlp = weights_mlp(encoder->weights, &step->layer->mlp), .scale = 1, .out = step->x };
    op.input = encoder_step_input(step, encoder_step_normalize(step, encoder_step_scratch(step, encoder->table.width)));
    op.hidden = encoder_step_scratch(step, step->layer->mlp.intermediate_size);
    encoder->backend->mlp(encoder->backend, &op);
}

const struct layer_kind_ops encoder_layer_project = { plan_project, matmul },
                            encoder_layer_convolve = { plan_convolve, convolve },
                            encoder_layer_mlp = { plan_mlp, add_mlp };
