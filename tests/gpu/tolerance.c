#include "tests/gpu/tolerance.h"

#include <float.h>
#include <math.h>

enum { MMA_DEPTH = 16 };

static double square(double x)
{
    return x * x;
}

double norm_deviation(int count)
{
    return (sqrt(count) / 4 + 2) * FLT_EPSILON;
}

struct estimate *estimate_input(struct rig *rig, const struct rows *rows, int row)
{
    const float *x = rows->x + (size_t)row * rows->cols;
    double squares = 0;
    for (int i = 0; i < rows->cols; i++)
        squares += square(x[i]);
    double factor = rows->gain ? 1 / sqrt(squares / rows->cols + rows->epsilon) : 1;
    double deviation = rows->gain ? norm_deviation(rows->cols) : 0;

    struct estimate *input = buffer(&rig->bench, rows->cols, sizeof *input);
    for (int i = 0; i < rows->cols; i++) {
        float gained = rows->gain ? x[i] * rows->gain[i] : x[i], value = (float)(gained * factor);
        double doubt = DEVIATIONS * deviation * value; /* near a tie, this much may change the rounding */
        double tipped = to_bf16((float)(value + doubt)) - to_bf16((float)(value - doubt));
        input[i] = (struct estimate){ value,
                                      { factor * (to_bf16(gained) - gained), to_bf16(value) - value },
                                      square(tipped) + square(deviation * value) };
    }
    return input;
}

/* The CPU's SIMD kernels multiply codes by inputs quantized to int8, rather than rounded to BF16. */
static double variance_of_bytes(const struct estimate *input, int cols)
{
    double largest = 0;
    for (int i = 0; i < cols; i++)
        largest = fmax(largest, fabs(input[i].value));
    return square(largest / 254);
}

struct estimate *estimate_matmul(struct rig *rig, const struct weights *weights, const struct estimate *input)
{
    struct matrix shape = weights->shape;
    bool as_bytes = !rig_has_gpu(rig) && element_is_code(shape.encoding.values);
    double coarseness = as_bytes ? variance_of_bytes(input, shape.cols) : 0, squares = 0;
    for (int col = 0; col < shape.cols; col++)
        squares += square(input[col].value);

    /* Tensor cores truncate their sums towards zero, so the error grows with the number of instructions and not with
     * its root. Scales and offsets round a few times more, by amounts that do not shrink with the weight. */
    int instructions = howmany(shape.cols, MMA_DEPTH);
    double summing = instructions * 2 * FLT_EPSILON + (shape.encoding.values == ELEMENT_TABLE4 ? 0x1p-16 : 0);
    double scaling = square(4 * FLT_EPSILON * weights->largest) * squares;

    struct estimate *distinct = buffer(&rig->bench, weights->distinct.matrix.rows, sizeof *distinct);
    for (int row = 0; row < weights->distinct.matrix.rows; row++) {
        const float *values = weights->distinct.values + (size_t)row * shape.cols;
        struct estimate sum = { .variance = scaling };
        for (int col = 0; col < shape.cols; col++) {
            struct estimate term = input[col];
            term.variance += coarseness + square(summing * term.value);
            estimate_add(&sum, values[col], term);
        }
        distinct[row] = sum;
    }

    struct estimate *out = buffer(&rig->bench, shape.rows, sizeof *out);
    for (int row = 0; row < shape.rows; row++) {
        double bias = weights->bias ? weights->bias[row] : 0;
        out[row] = distinct[weights->sources[row / PANEL] * PANEL + row % PANEL];
        out[row].value += bias;
        out[row].variance += square(FLT_EPSILON * bias);
    }
    return out;
}

static double activate(struct activation activation, double gate, double up)
{
    switch (activation.kind) {
    case ACTIVATION_SWIGLU:
        return gate / (1 + exp(-gate)) * up;
    case ACTIVATION_CLAMPED:
        gate = fmin(gate, activation.limit);
        return gate / (1 + exp(-activation.slope * gate)) * (fmax(fmin(up, activation.limit), -activation.limit) + 1);
    case ACTIVATION_RELU2:
        return up < 0 ? 0 : up * up;
    case ACTIVATION_GELU:
        return up * (1 + erf(up * M_SQRT1_2)) / 2;
    case ACTIVATION_GEGLU:
        return gate * (1 + erf(gate * M_SQRT1_2)) / 2 * up;
    case ACTIVATION_GEGLU_TANH:
        return gate * (1 + tanh(sqrt(M_2_PI) * (gate + 0.044715 * pow(gate, 3)))) / 2 * up;
    default:
        return up;
    }
}

/* Slopes are taken over the whole range that is allowed, since activations have corners. */
static double variance_of_hidden(struct activation activation, double gate, double up, double gate_variance,
                                 double up_variance)
{
    double value = activate(activation, gate, up), by_gate = 0, by_up = 0;
    for (int side = -DEVIATIONS; side <= DEVIATIONS; side += 2 * DEVIATIONS) {
        by_gate = fmax(by_gate, fabs(activate(activation, gate + side * sqrt(gate_variance), up) - value));
        by_up = fmax(by_up, fabs(activate(activation, gate, up + side * sqrt(up_variance)) - value));
    }
    double rounding = square(0x1p-8 * value) / 3; /* spread evenly over half a unit of BF16 either way */
    if (activation.kind == ACTIVATION_GELU)       /* whose sum cancels far below zero */
        rounding += square(FLT_EPSILON * up);
    if (activation.kind == ACTIVATION_GEGLU)
        rounding += square(FLT_EPSILON * gate * up);
    return (square(by_gate) + square(by_up)) / square(DEVIATIONS) + rounding;
}

static struct estimate estimate_hidden(struct activation activation, struct estimate gate, struct estimate up)
{
    struct estimate hidden = { activate(activation, gate.value, up.value) };
    for (int way = 0; way < WAYS; way++) {
        double g = gate.value + gate.shifts[way], u = up.value + up.shifts[way];
        hidden.shifts[way] = activate(activation, g, u) - hidden.value;
        hidden.variance = fmax(hidden.variance, variance_of_hidden(activation, g, u, gate.variance, up.variance));
    }
    return hidden;
}

struct estimate *estimate_activated(struct rig *rig, const struct weights *weights, struct activation activation,
                                    const struct estimate *input)
{
    struct estimate *out = estimate_matmul(rig, weights, input);
    for (int i = 0; i < weights->shape.rows && activation.kind != ACTIVATION_NONE; i++)
        out[i] = estimate_hidden(activation, (struct estimate){ 0 }, out[i]);
    return out;
}

struct estimate *estimate_mlp(struct rig *rig, const struct weights weights[3], struct activation activation,
                              const struct estimate *input)
{
    struct estimate *hidden = estimate_matmul(rig, &weights[UP], input);
    struct estimate *gates = activation_is_gated(activation) ? estimate_matmul(rig, &weights[GATE], input) : NULL;
    for (int i = 0; i < weights[UP].shape.rows; i++)
        hidden[i] = estimate_hidden(activation, gates ? gates[i] : (struct estimate){ 0 }, hidden[i]);
    return estimate_matmul(rig, &weights[DOWN], hidden);
}

float estimate_tolerance(struct estimate estimate, float scale, bool add)
{
    double rounding = 4 * FLT_EPSILON * (fabs(scale * estimate.value) + add);
    double shift = fmax(fabs(estimate.shifts[EARLY]), fabs(estimate.shifts[LATE]));
    return (float)(fabsf(scale) * (shift + DEVIATIONS * sqrt(estimate.variance)) + rounding);
}
