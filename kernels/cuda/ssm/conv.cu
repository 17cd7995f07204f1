/* Mamba-2's first phase: the convolution and dt, each of which runs down one column of the input. */
#include "kernels/cuda/ssm/scan.cuh"

static constexpr int THREADS = 128;
static constexpr int AT_ONCE = 16; /* rows whose loads are in flight together */

/* Replaces each of a segment's values in one column of x with change(value), in order. */
template <class Change>
DEVICE void rewrite(const scan_arguments &a, const scan_segment &segment, int column, Change change)
{
    for (int first = 0; first < segment.rows; first += AT_ONCE) {
        float *x = a.x + (size_t)(segment.first_row + first) * a.stride + a.width + column, inputs[AT_ONCE];
        int rows = segment.rows - first;
#pragma unroll
        for (int row = 0; row < AT_ONCE; row++)
            inputs[row] = row < rows ? x[row * a.stride] : 0;
#pragma unroll
        for (int row = 0; row < AT_ONCE; row++)
            if (row < rows)
                x[row * a.stride] = change(inputs[row]);
    }
}

/* The comparisons let NaN through. */
DEVICE void make_steps(const scan_arguments &a, int head)
{
    float bias = a.dt_bias[head];
    for_chain(a, [&](const scan_segment &segment) {
        rewrite(a, segment, a.convolved + head, [&](float raw) {
            float x = raw + bias, step = x > 20 ? x : log1pf(expf(x));
            return step < a.dt_min ? a.dt_min : step > a.dt_max ? a.dt_max : step;
        });
    });
}

/* Weights and inputs are indexed by their age in rows. Weights beyond the model's taps are zero. */
template <int TAPS> DEVICE void convolve_channel(const scan_arguments &a, int channel)
{
    int taps = a.shape.d_conv;
    float weights[TAPS], bias = a.kernel_bias ? a.kernel_bias[channel] : 0;
#pragma unroll
    for (int age = 0; age < TAPS; age++)
        weights[age] = age < taps ? a.kernel[(channel + 1) * taps - 1 - age] : 0;

    size_t history = (size_t)a.width * a.shape.d_state + channel;
    for_chain(a, [&](const scan_segment &segment) {
        float inputs[TAPS];
#pragma unroll
        for (int age = 1; age < TAPS; age++)
            inputs[age] = age < taps && segment.from ? segment.from[history + (age - 1) * a.convolved] : 0;
        rewrite(a, segment, channel, [&](float input) {
            inputs[0] = input;
            float sum = weights[0] * input + bias;
#pragma unroll
            for (int age = TAPS - 1; age > 0; age--) {
                sum += weights[age] * inputs[age];
                inputs[age] = inputs[age - 1];
            }
            return silu(sum);
        });
#pragma unroll
        for (int age = 1; age < TAPS; age++)
            if (age < taps)
                segment.to[history + (age - 1) * a.convolved] = inputs[age];
    });
}

template <int TAPS> static __global__ void __launch_bounds__(THREADS) convolve(scan_arguments a)
{
    int column = blockIdx.x * THREADS + threadIdx.x;
    if (column < a.convolved)
        convolve_channel<TAPS>(a, column);
    else if (column < a.convolved + a.shape.heads)
        make_steps(a, column - a.convolved);
}

const struct kernel scan_convolve_few = { "scan_convolve_few", KERNEL_ENTRY(convolve<FEW_TAPS>), THREADS };
const struct kernel scan_convolve_many = { "scan_convolve_many", KERNEL_ENTRY(convolve<MAX_D_CONV>), THREADS };
