/* Mamba-2 in three phases: convolve, a few channels at a time; run each head's recurrence over all rows; gate and
 * normalize each row. A state is each head's matrix, and then the convolution's last inputs, [taps - 1][convolved]. */
#include "kernels/cpu/ops.h"

#include <math.h>
#include <string.h>

enum { CHANNELS_PER_ITEM = 256 };

struct job {
    struct cpu *cpu;
    const struct scan_op *op;
    int width, convolved;
    size_t stride; /* of a row of x */
};

static size_t head_floats(const struct scan_shape *shape)
{
    return roundup((size_t)shape->head_dim, PANEL) * shape->d_state;
}

size_t cpu_scan_bytes(const struct backend *backend, const struct scan_shape *shape)
{
    (void)backend;
    size_t floats = shape->heads * head_floats(shape) + (size_t)(shape->d_conv - 1) * scan_convolved(shape);
    return roundup(floats * sizeof(float), 64);
}

/* Initializes part of a segment's `to` state from its `from` state, and returns it to be updated in place. */
static float *inherit_state(const struct segment *segment, size_t first, size_t count)
{
    float *to = (float *)segment->to + first;
    if (!segment->from)
        memset(to, 0, count * sizeof *to);
    else if (segment->from != segment->to)
        memcpy(to, (const float *)segment->from + first, count * sizeof *to);
    return to;
}

/* Replaces a row's inputs with their convolution, and moves them into the history. */
static void convolve_row(const struct job *job, struct range channels, float *history, float *x)
{
    int taps = job->op->shape.d_conv;
    const float *kernel = (const float *)job->op->kernel + (size_t)channels.first * taps;
    const float *bias = (const float *)job->op->kernel_bias;
    for (int i = 0; i < channels.count; i++, kernel += taps) {
        float newer = x[i], sum = kernel[taps - 1] * newer + (bias ? bias[channels.first + i] : 0);
        for (int tap = taps - 2; tap >= 0; tap--) {
            float *kept = history + (size_t)tap * job->convolved + i, older = *kept;
            sum += kernel[tap] * older;
            *kept = newer;
            newer = older;
        }
        x[i] = sum;
    }
    job->cpu->isa->silu(x, channels.count);
}

static void convolve(void *context, int item, int thread)
{
    (void)thread;
    const struct job *job = context;
    const struct scan_op *op = job->op;
    int first = item * CHANNELS_PER_ITEM;
    struct range channels = { first, MIN(CHANNELS_PER_ITEM, job->convolved - first) };
    float *x = (float *)op->x + job->width + first;
    size_t start = op->shape.heads * head_floats(&op->shape) + first;
    for (const struct segment *segment = op->segments; segment < op->segments + op->segment_count; segment++) {
        float *history = (float *)segment->to + start;
        for (int tap = 0; tap < op->shape.d_conv - 1; tap++)
            inherit_state(segment, start + (size_t)tap * job->convolved, channels.count);
        for (int row = 0; row < segment->rows; row++, x += job->stride)
            convolve_row(job, channels, history, x);
    }
}

static float time_step(const struct scan_op *op, int head, float raw)
{
    float x = raw + ((const float *)op->dt_bias)[head], step = x > 20 ? x : log1pf(expf(x));
    return step < op->dt_min ? op->dt_min : step > op->dt_max ? op->dt_max : step;
}

static void run_head(void *context, int head, int thread)
{
    (void)thread;
    const struct job *job = context;
    const struct scan_op *op = job->op;
    const struct scan_shape *shape = &op->shape;
    float rate = -expf(((const float *)op->A_log)[head]), *y = (float *)op->out + head * shape->head_dim;
    const float *x = (const float *)op->x + job->width;
    int group = head / (shape->heads / shape->groups);
    struct recurrence r = { .size = shape->head_dim, .states = shape->d_state, .D = ((const float *)op->D)[head] };
    for (const struct segment *segment = op->segments; segment < op->segments + op->segment_count; segment++) {
        r.state = inherit_state(segment, head * head_floats(shape), head_floats(shape));
        for (int row = 0; row < segment->rows; row++, x += job->stride, y += job->width) {
            r.step = time_step(op, head, x[job->convolved + head]);
            r.decay = expf(rate * r.step);
            r.x = x + head * shape->head_dim;
            r.b = x + job->width + group * shape->d_state;
            r.c = r.b + shape->groups * shape->d_state;
            r.y = y;
            job->cpu->isa->scan_step(&r);
        }
    }
}

static void gate_row(struct cpu *cpu, const void *context, int row)
{
    const struct job *job = context;
    const struct scan_op *op = job->op;
    float *gate = (float *)op->x + row * job->stride, *y = (float *)op->out + (size_t)row * job->width;
    cpu->isa->silu(gate, job->width);
    for (int i = 0; i < job->width; i++)
        y[i] *= gate[i];
    for (int at = 0, size = job->width / op->shape.groups; at < job->width; at += size)
        cpu->isa->norm(y + at, y + at, (const float *)op->norm.gain + at, size, op->norm.epsilon);
}

void cpu_scan(struct backend *backend, const struct scan_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    struct job job = { cpu, op, scan_width(&op->shape), scan_convolved(&op->shape) };
    job.stride = (size_t)job.width + job.convolved + op->shape.heads;
    int rows = 0;
    for (int i = 0; i < op->segment_count; i++)
        rows += op->segments[i].rows;
    pool_run(cpu->pool, convolve, &job, howmany(job.convolved, CHANNELS_PER_ITEM));
    pool_run(cpu->pool, run_head, &job, op->shape.heads);
    cpu_each_row(cpu, rows, gate_row, &job);
}
