/* RMSNorm and LayerNorm. A thread touches only its own columns, so a row can be rewritten in place. */
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/warp.cuh"

static constexpr int THREADS = NORMALIZE_WARPS * WARP;

/* Each pass has its own part of shared memory. */
template <class Term> DEVICE float mean_of(const float *x, int width, int pass, Term term)
{
    float sum = 0;
    for_each_loaded<THREADS>(
        threadIdx.x, width, [&](int col) { return x[col]; }, [&](int, float value) { sum += term(value); });
    return block_sum<THREADS>(sum, (float *)shared_memory() + pass * NORMALIZE_WARPS) / (float)width;
}

/* The mean may dwarf the deviations, so it is subtracted in two parts, of which `rest` is F32's rounding error. */
static __global__ void __launch_bounds__(THREADS) normalize(const __grid_constant__ normalize_arguments p)
{
    allow_next_launch();
    int part = (int)(blockIdx.x % p.groups) * p.width;
    if (p.gain && (int)blockIdx.x < p.groups)
        prefetch_floats(p.gain + part, p.width);
    await_earlier_launches();
    const float *x = p.x + (size_t)blockIdx.x * p.width;
    float *out = p.out + (size_t)blockIdx.x * p.width, mean = 0, rest = 0, scale = 1;
    auto centre = [&](float value) { return value - mean - rest; };
    auto square = [&](float value) { return centre(value) * centre(value); };
    if (p.centered) {
        mean = mean_of(x, p.width, 0, centre);
        rest = mean_of(x, p.width, 1, centre);
    }
    if (p.gain)
        scale = rsqrtf(mean_of(x, p.width, 2, square) + p.epsilon);
    auto normalized = [&](int col) {
        return centre(x[col]) * scale * (p.gain ? __ldg(p.gain + part + col) : 1) + (p.bias ? __ldg(p.bias + col) : 0);
    };
    for_each_loaded<THREADS>(threadIdx.x, p.width, normalized, [&](int col, float value) { out[col] = value; });
}

const struct kernel normalize_kernel = { "normalize", KERNEL_ENTRY(normalize), THREADS };
