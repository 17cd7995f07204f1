/* Mamba-2 in three phases: convolve; run the recurrence and the gate; normalize. Sequences run in parallel. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/ssm/scan.h"

size_t cuda_scan_bytes(const struct backend *backend, const struct scan_shape *shape)
{
    (void)backend;
    size_t floats = (size_t)scan_width(shape) * shape->d_state + (size_t)(shape->d_conv - 1) * scan_convolved(shape);
    return roundup(floats * sizeof(float), 64);
}

static bool must_follow(const struct segment *later, const struct segment *earlier)
{
    return later->from == earlier->to || later->to == earlier->from || later->to == earlier->to;
}

/* If one segment must follow another, a chain covers both and all segments between them. Returns the total rows. */
static int describe_segments(const struct scan_op *op, struct scan_segment *described)
{
    int rows = 0, head = 0, end = 0; /* `head` and `end` bound the current chain */
    for (int i = 0; i < op->segment_count; i++) {
        const struct segment *segment = &op->segments[i];
        described[i] = (struct scan_segment){ (const float *)segment->from, (float *)segment->to, rows, segment->rows };
        rows += segment->rows;
        if (i == end)
            head = end++;
        for (int later = end; later < op->segment_count; later++)
            if (must_follow(&op->segments[later], segment))
                end = later + 1;
        described[head].chain = end - head;
    }
    return rows;
}

void cuda_scan(struct backend *backend, const struct scan_op *op)
{
    const struct scan_shape *shape = &op->shape;
    int width = scan_width(shape), convolved = scan_convolved(shape), count = op->segment_count;
    if (count == 0)
        return;
    size_t input_bytes = roundup(count * sizeof(struct scan_segment), INPUT_ALIGNMENT);
    struct queue *queue = queue_begin(backend, input_bytes);
    struct graph_input segments = queue_input(queue, input_bytes);
    int rows = describe_segments(op, segments.host);
    struct scan_arguments arguments = {
        .x = (float *)op->x,
        .out = (float *)op->out,
        .segments = segments.device,
        .kernel = (const float *)op->kernel,
        .kernel_bias = (const float *)op->kernel_bias,
        .A_log = (const float *)op->A_log,
        .D = (const float *)op->D,
        .dt_bias = (const float *)op->dt_bias,
        .gain = (const float *)op->norm.gain,
        .shape = *shape,
        .width = width,
        .convolved = convolved,
        .stride = width + convolved + shape->heads,
        .group_width = width / shape->groups,
        .dt_min = op->dt_min,
        .dt_max = op->dt_max,
        .epsilon = op->norm.epsilon,
    };

    const struct kernel *convolve = shape->d_conv <= FEW_TAPS ? &scan_convolve_few : &scan_convolve_many;
    int bundles = shape->groups * howmany(arguments.group_width, BUNDLE), warps = scan_normalize.threads / WARP;
    QUEUE_LAUNCH(queue, arguments, convolve, howmany(convolved + shape->heads, convolve->threads), count);
    QUEUE_LAUNCH(queue, arguments, &scan_recur, bundles, count, .shared = scan_recur_shared);
    if (rows)
        QUEUE_LAUNCH(queue, arguments, &scan_normalize, shape->groups, rows, .shared = warps * sizeof(float));
    queue_end(queue, (uint64_t)rows * width * shape->d_state * 3);
}
