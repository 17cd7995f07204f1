/* The causal convolution, whose threads each run down one column of the input. Mamba-2's kernels also compute dt. */
#include "kernels/cuda/ssm/scan.h"
#include "kernels/cuda/ssm/ssm.cuh"

static constexpr int THREADS = 128;
static constexpr int AT_ONCE = 16; /* rows whose loads are in flight together */

/* Replaces each of `rows` values, which are `stride` apart from x[at] on, with change(value), in order. */
template <class Change> DEVICE void rewrite(float *x, size_t at, int stride, int rows, Change change)
{
    for (; rows > 0; rows -= AT_ONCE, at += (size_t)AT_ONCE * stride) {
        float *column = x + at, inputs[AT_ONCE];
#pragma unroll
        for (int row = 0; row < AT_ONCE; row++)
            inputs[row] = row < rows ? column[row * stride] : 0;
#pragma unroll
        for (int row = 0; row < AT_ONCE; row++)
            if (row < rows)
                column[row * stride] = change(inputs[row]);
    }
}

/* A dilated convolution is `dilation` plain ones, of which this thread has the rows from `phase` on. Such threads trade
 * their parts of the state between segments, so then the whole block must call this, even past the last channel.
 * Weights and inputs are indexed by their age in taps. */
template <int TAPS> DEVICE void convolve_channel(const conv_arguments &a, int channel, int phase, int dilation)
{
    bool is_real = channel < a.shape.channels && phase < dilation;
    int taps = is_real ? a.shape.taps : 0;
    float weights[TAPS], bias = is_real && a.bias ? a.bias[channel] : 0;
#pragma unroll
    for (int age = 0; age < TAPS; age++)
        weights[age] = age < taps ? a.kernel[(channel + 1) * taps - 1 - age] : 0;

    auto state_index = [&](int back) { return a.state_at + (back - 1) * a.shape.channels + channel; };
    if (const float *from = a.segments[blockIdx.y].from)
        for (int age = 1; age < taps; age++)
            prefetch_line(from + state_index(age * dilation - phase));
    await_earlier_launches();
    for_chain(a.segments, [&](const ssm_segment &segment) {
        float inputs[TAPS];
#pragma unroll
        for (int age = 1; age < TAPS; age++)
            inputs[age] = age < taps && segment.from ? segment.from[state_index(age * dilation - phase)] : 0;
        if (dilation > 1)
            __syncthreads();

        int rows = is_real ? howmany(segment.rows - phase, dilation) : 0;
        size_t first = (size_t)(segment.first_row + phase) * a.stride + channel;
        rewrite(a.x, first, dilation * a.stride, rows, [&](float input) {
            inputs[0] = input;
            float sum = weights[0] * input + bias;
#pragma unroll
            for (int age = TAPS - 1; age > 0; age--) {
                if (age < taps)
                    sum += weights[age] * inputs[age];
                inputs[age] = inputs[age - 1];
            }
            return a.silu ? silu(sum) : sum;
        });

        int next_phase = phase + rows * dilation - segment.rows;
#pragma unroll
        for (int age = 1; age < TAPS; age++)
            if (age < taps)
                segment.to[state_index(age * dilation - next_phase)] = inputs[age];
        if (dilation > 1)
            __syncthreads();
    });
}

template <int TAPS> static __global__ void __launch_bounds__(THREADS, 1) convolve(conv_arguments a)
{
    allow_next_launch();
    int channels = THREADS / a.shape.dilation;
    convolve_channel<TAPS>(a, blockIdx.x * channels + threadIdx.x % channels, threadIdx.x / channels, a.shape.dilation);
}

/* The comparisons let NaN through. */
DEVICE void make_steps(const scan_arguments &a, int head)
{
    float bias = a.dt_bias[head];
    for_chain(a.conv.segments, [&](const ssm_segment &segment) {
        rewrite(a.conv.x, (size_t)segment.first_row * a.stride + a.convolved + head, a.stride, segment.rows,
                [&](float raw) {
                    float step = softplus(raw + bias);
                    return step < a.dt_min ? a.dt_min : step > a.dt_max ? a.dt_max : step;
                });
    });
}

template <int TAPS> static __global__ void __launch_bounds__(THREADS, 1) scan_convolve(scan_arguments a)
{
    allow_next_launch();
    int column = blockIdx.x * THREADS + threadIdx.x;
    if (column < a.convolved) {
        convolve_channel<TAPS>(a.conv, column, 0, 1);
        return;
    }
    await_earlier_launches();
    if (column < a.convolved + a.shape.heads)
        make_steps(a, column - a.convolved);
}

const struct kernel conv_few = { "conv_few", KERNEL_ENTRY(convolve<FEW_TAPS>), THREADS };
const struct kernel conv_many = { "conv_many", KERNEL_ENTRY(convolve<MAX_D_CONV>), THREADS };
const struct kernel scan_convolve_few = { "scan_convolve_few", KERNEL_ENTRY(scan_convolve<FEW_TAPS>), THREADS };
const struct kernel scan_convolve_many = { "scan_convolve_many", KERNEL_ENTRY(scan_convolve<MAX_D_CONV>), THREADS };
