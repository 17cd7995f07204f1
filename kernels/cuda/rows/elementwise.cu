/* Gates, sums, scalings and softcaps. A thread reads its element before it writes it, so any can be done in place. */
#include "kernels/backend.h"
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

static constexpr int THREADS = 256;

static __global__ void __launch_bounds__(THREADS) elementwise(const __grid_constant__ elementwise_arguments p)
{
    size_t row = blockIdx.y;
    int col = blockIdx.x * THREADS + threadIdx.x;
    if (col >= p.width)
        return;
    float value = p.x ? p.x[row * p.x_stride + (p.broadcast ? 0 : col)] : 1, *out = p.out + row * p.out_stride + col;
    if (p.unary != UNARY_IDENTITY)
        value = p.unary == UNARY_SIGMOID ? 1 / (1 + expf(-value)) : tanhf(value);
    *out = p.scale * value * (p.y ? p.y[row * p.y_stride + col] : 1) + (p.add ? *out : 0);
}

const struct kernel elementwise_kernel = { "elementwise", KERNEL_ENTRY(elementwise), THREADS };
