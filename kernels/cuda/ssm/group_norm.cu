/* Mamba-2's last phase: the RMSNorm of one group of a row, in place. */
#include "kernels/cuda/ssm/scan.h"
#include "kernels/cuda/ssm/ssm.cuh"

static constexpr int THREADS = 128;
static constexpr int EACH = 8, PIECE = EACH * THREADS; /* values whose loads are in flight together */

DEVICE void load_piece(float (&piece)[EACH], const float *from, int first, int size)
{
#pragma unroll
    for (int i = 0, at = first + threadIdx.x; i < EACH; i++, at += THREADS)
        piece[i] = at < size ? from[at] : 0;
}

/* The first piece, which is usually the only one, is read last and stays in registers. */
static __global__ void __launch_bounds__(THREADS) normalize(scan_arguments a)
{
    begin_kernel();
    int size = a.group_width;
    const float *gain = a.gain + blockIdx.x * size;
    float *out = a.out + (size_t)blockIdx.y * a.width + blockIdx.x * size, y[EACH], gains[EACH], squares = 0;
    load_piece(gains, gain, 0, size);
    int first = roundup(size, PIECE);
    do {
        load_piece(y, out, first -= PIECE, size);
#pragma unroll
        for (int i = 0; i < EACH; i++)
            squares += y[i] * y[i];
    } while (first > 0);
    squares = block_sum<THREADS>(squares, (float *)shared_memory());

    float scale = rsqrtf(__fdividef(squares, (float)size) + a.epsilon);
    for (; first < size; first += PIECE) {
        if (first > 0) {
            load_piece(y, out, first, size);
            load_piece(gains, gain, first, size);
        }
#pragma unroll
        for (int i = 0, at = first + threadIdx.x; i < EACH; i++, at += THREADS)
            if (at < size)
                out[at] = y[i] * scale * gains[i];
    }
}

const struct kernel scan_normalize = { "scan_normalize", KERNEL_ENTRY(normalize), THREADS };
