/* Attention's first phase: applies the norms and RoPE to the new rows, and stores them as F16. */
#include "kernels/cuda/attention/kv_store.cuh"

static constexpr int THREADS = KV_STORE_WARPS * WARP;
static_assert(THREADS >= MAX_HEAD_DIM / 2, "each rotated pair has a thread");

static __global__ void __launch_bounds__(THREADS) rope_kv_store(kv_store_arguments a)
{
    allow_next_launch();
    int warp = threadIdx.x / WARP;
    float2 *rotations = (float2 *)shared_memory();
    kv_store_row row = a.rows[blockIdx.y];
    head_job job = job_for(a, row, blockIdx.y, blockIdx.x * KV_STORE_WARPS + warp);
    prepare_row(a, row, rotations);
    await_earlier_launches();
    run_job<MAX_LATENT_HEAD_DIM>(job, (float *)shared_memory() + (1 + warp) * MAX_LATENT_HEAD_DIM, rotations);
}

const struct kernel rope_kv_store_kernel = { "rope_kv_store", KERNEL_ENTRY(rope_kv_store), THREADS };
