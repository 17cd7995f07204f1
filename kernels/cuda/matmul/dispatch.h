/* dispatch.h: chooses the kernel and the grid for a product, for the operations that have one. */
#pragma once

#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/runtime/queue.h"

/* The workspace holds the norms' factors, and after them whatever the caller likes. */
enum { MATMUL_SCRATCH_BYTES = BATCH_MAX_ROWS * sizeof(float) };

/* How tokens are cut into tiles. The last four are for experts, as in struct matmul_arguments. */
struct tiling {
    bool gemm;
    int tokens, tile_tokens, tile_count;
    const uintptr_t *table;
    const struct choice *choices;
    const struct tile *tiles;
    const int *picks;
};

/* For tokens that come about `together` at a time to matrices of up to `cols` columns. Leaves `tile_count` that of
 * tokens in order. */
struct tiling matmul_tiling(int tokens, int together, int cols);

/* ys[i] = scale * activation(matrices[i] x), or ys[i] += that. Returns the multiply-adds, as does the next. */
uint64_t matmul_each(struct queue *queue, const struct tiling *tiling, const struct matmul_op *op);

/* y = scale * mlp(x), or y += that. For experts, the MLP's addresses are offsets from MATMUL_ORIGIN. */
uint64_t matmul_mlp(struct queue *queue, const struct tiling *tiling, const struct mlp_op *op, bool add);

#define MATMUL_ORIGIN ((struct devmem *)64) // NOLINT(performance-no-int-to-ptr)
