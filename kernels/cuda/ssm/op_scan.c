/* Mamba-2 in three rounds: convolve; run the recurrence and the gate; normalise. Sequences go side by side. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/ssm/scan.h"

size_t cuda_scan_bytes(const struct backend *backend, const struct scan_shape *shape)
{
    (void)backend;
    size_t floats = (size_t)scan_width(shape) * shape->states + (size_t)(shape->taps - 1) * scan_convolved(shape);
    return roundup(floats * sizeof(float), 64);
}

static bool must_follow(const struct stretch *later, const struct stretch *earlier)
{
    return later->from == earlier->to || later->to == earlier->from || later->to == earlier->to;
}

/* A chain takes in all that lies between two stretches of which one must follow the other. Returns the rows. */
static int note_stretches(const struct scan_op *op, struct scan_stretch *noted)
{
    int rows = 0, head = 0, end = 0; /* of the chain */
    for (int i = 0; i < op->stretch_count; i++) {
        const struct stretch *stretch = &op->stretches[i];
        noted[i] = (struct scan_stretch){ (const float *)stretch->from, (float *)stretch->to, rows, stretch->rows };
        rows += stretch->rows;
        if (i == end)
            head = end++;
        for (int later = end; later < op->stretch_count; later++)
            if (must_follow(&op->stretches[later], stretch))
                end = later + 1;
        noted[head].chain = end - head;
    }
    return rows;
}

void cuda_scan(struct backend *backend, const struct scan_op *op)
{
    const struct scan_shape *shape = &op->shape;
    int width = scan_width(shape), convolved = scan_convolved(shape), count = op->stretch_count;
    if (count == 0)
        return;
    size_t note_bytes = roundup(count * sizeof(struct scan_stretch), NOTE_ALIGNMENT);
    struct queue *queue = queue_begin(backend, note_bytes);
    struct note stretches = queue_note(queue, note_bytes);
    int rows = note_stretches(op, stretches.host);
    struct scan_arguments arguments = {
        .x = (float *)op->x,
        .out = (float *)op->out,
        .stretches = stretches.device,
        .kernel = (const float *)op->kernel,
        .kernel_bias = (const float *)op->kernel_bias,
        .log_rate = (const float *)op->log_rate,
        .skip = (const float *)op->skip,
        .step_bias = (const float *)op->step_bias,
        .gain = (const float *)op->norm.gain,
        .shape = *shape,
        .width = width,
        .convolved = convolved,
        .stride = width + convolved + shape->heads,
        .group_width = width / shape->groups,
        .least_step = op->least_step,
        .most_step = op->most_step,
        .epsilon = op->norm.epsilon,
    };

    const struct kernel *convolve = shape->taps <= FEW_TAPS ? &scan_convolve_few : &scan_convolve_many;
    const struct launch rounds[] = {
        { convolve, howmany(convolved + shape->heads, convolve->threads), count },
        { &scan_recur, shape->groups * howmany(arguments.group_width, BUNDLE), count, 1, scan_recur_shared },
        { &scan_normalize, shape->groups, rows, 1, scan_normalize.threads / WARP * sizeof(float) },
    };
    for (int i = 0; i < (rows ? 3 : 2); i++)
        queue_launch(queue, rounds[i], &arguments, sizeof arguments);
    queue_end(queue, (uint64_t)rows * width * shape->states * 3);
}
