/* dispatch.h: chooses between GEMV and GEMM, and launches them, for every operation that has a matmul. */
#pragma once

#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/runtime/queue.h"

/* A matmul uses the start of the device's scratch for the norm's factors. The caller may use the rest. */
enum { MATMUL_SCRATCH_BYTES = BATCH_MAX_ROWS * sizeof(float) };

/* How tokens are cut into tiles. `table` to `picks` are for experts, as in struct matmul_arguments. */
struct tiling {
    bool gemm;
    int tokens, tile_tokens, tile_count;
    int heads; /* that each have their own matrix, and their own row for each token */
    const uintptr_t *table;
    const struct choice *choices;
    const struct tile *tiles;
    const int *picks;
    const struct ending *ending; /* NULL, or what the operation's last launch ends with */
};

/* `together` is about how many tokens share a matrix, and `cols` is the most columns of any matrix. `tile_count` is set
 * for consecutive tokens, so a caller that groups them must change it. GEMM stages one input for a whole launch, so
 * `gemv_only` is for experts or heads that each have their own order. */
struct tiling matmul_tiling(int tokens, int together, int cols, bool gemv_only);

/* Launches a matmul_op. Returns the multiply-adds, as matmul_mlp() does. */
uint64_t matmul_each(struct queue *queue, const struct tiling *tiling, const struct matmul_op *op);

/* Launches a head_matmul_op, and returns its multiply-adds. */
uint64_t matmul_heads(struct queue *queue, const struct head_matmul_op *op);

/* y = scale * mlp(x), or y += that. For experts, the MLP's addresses are offsets from MATMUL_ORIGIN. */
uint64_t matmul_mlp(struct queue *queue, const struct tiling *tiling, const struct mlp_op *op, bool add);

#define MATMUL_ORIGIN ((struct devmem *)64) // NOLINT(performance-no-int-to-ptr)
