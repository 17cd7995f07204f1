/* Gates, sums, scalings and softcaps. A thread reads its element before it writes it, so any can be done in place. */
#include "kernels/backend.h"
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

static constexpr int THREADS = 256;

/* The comparisons let NaN through. */
DEVICE float apply(int unary, float x)
{
    switch (unary) {
    case UNARY_SIGMOID:
        return 1 / (1 + expf(-x));
    case UNARY_TANH:
        return tanhf(x);
    case UNARY_GELU_TANH:
        return x / (1 + expf(-GELU_TANH_LOGIT(x)));
    case UNARY_SIGNED_SQRT:
        return x == 0 ? 0 : copysignf(sqrtf(fabsf(x) < SIGNED_SQRT_FLOOR ? SIGNED_SQRT_FLOOR : fabsf(x)), x);
    default:
        return x;
    }
}

static __global__ void __launch_bounds__(THREADS) elementwise(const __grid_constant__ elementwise_arguments p)
{
    begin_kernel();
    size_t row = blockIdx.x;
    int col = blockIdx.y * THREADS + threadIdx.x;
    if (col >= p.width)
        return;
    float value = p.x ? p.x[row * p.x_stride + (p.broadcast ? 0 : col)] : 1, *out = p.out + row * p.out_stride + col;
    *out = p.scale * apply(p.unary, value) * (p.y ? p.y[row * p.y_stride + col] : 1) + (p.add ? *out : 0);
}

const struct kernel elementwise_kernel = { "elementwise", KERNEL_ENTRY(elementwise), THREADS };
