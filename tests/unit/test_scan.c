/* Mamba-2 on every instruction set. */
#include "tests/unit/bench.h"

#include <math.h>

enum { ROWS = 21 };

static double at(struct devmem *vector, size_t index)
{
    return vector ? ((const float *)vector)[index] : 0;
}

static double silu(double x)
{
    return x / (1 + exp(-x));
}

static size_t row_size(const struct scan_shape *shape)
{
    return (size_t)scan_width(shape) + scan_convolved(shape) + shape->heads;
}

static double convolved(const struct scan_op *op, const float *x, int row, size_t channel)
{
    int taps = op->shape.d_conv;
    double sum = at(op->kernel_bias, channel);
    for (int back = 0; back < taps && back <= row; back++)
        sum += at(op->kernel, channel * taps + taps - 1 - back) *
               x[(row - back) * row_size(&op->shape) + scan_width(&op->shape) + channel];
    return silu(sum);
}

/* The definition, without a state: the sum of what each earlier row wrote, decayed since then. */
static double gated(const struct scan_op *op, const float *x, int row, int channel)
{
    const struct scan_shape *shape = &op->shape;
    int head = channel / shape->head_dim,
        b = scan_width(shape) + head / (shape->heads / shape->groups) * shape->d_state;
    double y = at(op->D, head) * convolved(op, x, row, channel), decay = 1;
    for (int past = row; past >= 0; past--) {
        double step = log1p(exp(x[(past + 1) * row_size(shape) - shape->heads + head] + at(op->dt_bias, head)));
        step = fmin(fmax(step, op->dt_min), op->dt_max);
        for (int i = b; i < b + shape->d_state; i++)
            y += decay * step * convolved(op, x, past, channel) * convolved(op, x, past, i) *
                 convolved(op, x, row, i + shape->groups * shape->d_state);
        decay *= exp(-exp(at(op->A_log, head)) * step);
    }
    return y * silu(x[row * row_size(shape) + channel]);
}

/* Runs the rows of `x` from `first`, and checks each. */
static void check(struct bench *bench, struct scan_op op, const float *x, int first, const struct segment *segments,
                  int count)
{
    int rows = 0, width = scan_width(&op.shape), size = width / op.shape.groups;
    for (int i = 0; i < count; i++)
        rows += segments[i].rows;
    op.x = on_device(copy_of(bench, x + first * row_size(&op.shape), rows * row_size(&op.shape)));
    op.out = buffer(bench, (size_t)rows * width, 4);
    op.segments = segments;
    op.segment_count = count;
    bench->backend->scan(bench->backend, &op);

    float *wanted = buffer(bench, width, 4);
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < width; i++)
            wanted[i] = (float)gated(&op, x, first + row, i);
        for (int i = 0; i < width; i += size)
            normalize(wanted + i, (const float *)op.norm.gain + i, size, op.norm.epsilon);
        for (int i = 0; i < width; i++)
            assert_near(at(op.out, (size_t)row * width + i), wanted[i], 1e-5);
    }
}

static void a_scan_goes_on_from_its_state_or_a_copy(void **state)
{
    struct bench *bench = *state;
    static const struct scan_shape shapes[] = { { 1, 1, 1, 1, 1 }, { 6, 21, 3, 5, 4 }, { 8, 32, 2, 3, 2 } };
    for (size_t i = 0; i < COUNT(shapes); i++, clear(bench)) {
        struct scan_op op = { shapes[i], .dt_min = 0.3f, .dt_max = 1.5f };
        op.kernel = on_device(random_floats(bench, (size_t)scan_convolved(&op.shape) * op.shape.d_conv));
        op.kernel_bias = i % 2 ? on_device(random_floats(bench, scan_convolved(&op.shape))) : NULL;
        op.A_log = on_device(random_floats(bench, op.shape.heads));
        op.D = on_device(random_floats(bench, op.shape.heads));
        op.dt_bias = on_device(random_floats(bench, op.shape.heads));
        op.norm = (struct norm){ on_device(random_floats(bench, scan_width(&op.shape))), 0.01f };
        const float *x = random_floats(bench, ROWS * row_size(&op.shape));
        size_t bytes = bench->backend->scan_bytes(bench->backend, &op.shape);
        struct devmem *live = buffer(bench, bytes, 1), *copy = buffer(bench, bytes, 1);

        check(bench, op, x, 0, (struct segment[]){ { 9, NULL, copy }, { 0, copy, live }, { 2, live, live } }, 3);
        check(bench, op, x, 11, &(struct segment){ 1, live, live }, 1);
        check(bench, op, x, 12, &(struct segment){ ROWS - 12, live, live }, 1);
        check(bench, op, x, 9, &(struct segment){ 3, copy, live }, 1);
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scan_goes_on_from_its_state_or_a_copy),
    };
    return run_on_each_isa(tests, COUNT(tests));
}
