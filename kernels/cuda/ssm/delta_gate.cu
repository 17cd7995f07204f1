/* The last phase of Gated DeltaNet's chunks: the RMSNorm and the gate of one head of a chunk's rows, in place. */
#include "kernels/cuda/ssm/delta.cuh"

static constexpr int LANES = 16, THREADS = CHUNK_ROWS * LANES, EACH = MAX_DELTA_DIM / LANES; /* LANES share a row */

static __global__ void __launch_bounds__(THREADS) gate(delta_arguments a)
{
    begin_kernel();
    delta_rows rows = a.chunks[blockIdx.x];
    int row = threadIdx.x / LANES, size = row < rows.count ? a.value_dim : 0;
    size_t first = output_at(a, rows.first + row, a.first_head + blockIdx.y);
    float x[EACH], gates[EACH], squares = 0;
#pragma unroll
    for (int i = 0, col = threadIdx.x % LANES; i < EACH; i++, col += LANES) {
        x[i] = col < size ? a.out[first + col] : 0;
        gates[i] = col < size ? gate_of(a, first, col) : 0;
        squares += x[i] * x[i];
    }
    float factor = output_factor(a, warp_sum<LANES>(squares));
#pragma unroll
    for (int i = 0, col = threadIdx.x % LANES; i < EACH; i++, col += LANES)
        if (col < size)
            a.out[first + col] = x[i] * factor * gates[i];
}

const struct kernel delta_gate_kernel = { "delta_gate", KERNEL_ENTRY(gate), THREADS };
