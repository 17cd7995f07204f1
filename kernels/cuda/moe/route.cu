/* Routes a batch of several rows. The router's GEMV routes a single row itself. */
#include "kernels/cuda/moe/route.cuh"

static __global__ void __launch_bounds__(ROUTE_THREADS) route(const __grid_constant__ route_arguments p)
{
    allow_next_launch();
    prefetch_route(p);
    await_earlier_launches();
    if (blockIdx.y)
        write_normed(p, blockIdx.x);
    else
        choose_experts(p, blockIdx.x);
}

const struct kernel route_kernel = { "route", KERNEL_ENTRY(route), ROUTE_THREADS };
