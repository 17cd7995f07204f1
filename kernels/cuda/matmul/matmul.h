/* matmul.h: the kernels that multiply packed matrices by rows of input.
 *
 * Both stream panels into shared memory a chunk of columns at a time, and decode them from there straight into the
 * fragments of a BF16 mma. Weights lose nothing: what BF16 cannot hold is a sum of pieces, and scales apply afterwards.
 * Inputs are rounded to BF16. A block's x is its tile of tokens, and its y its run of panels. */
#pragma once

#include "kernels/cuda/matmul/layout.h"

/* There is a kernel for each kind of value. E8M0 is none, so its place goes to MXFP4, whose scales are then known. */
enum { FORMAT_MXFP4 = ELEMENT_E8M0, FORMAT_COUNT = ELEMENT_INT8 };

/* A step of an input, as BF16 in the order in which lanes take it. */
enum { STAGED_STEP_BYTES = 2 * STEP, TABLE_BYTES = 16 * 4 };

/* The thin kernel is bound by memory. Its warps share out the columns of up to 8 panels, and it stages its own input.
 */
enum { GEMV_WARPS = 8, GEMV_TOKENS = 8 };
#define GEMV_STEPS(bits) ((bits) > 8 ? 1 : (bits) > 4 ? 2 : 4) /* in a chunk, which is so about 1 KB */
#define GEMV_STAGES(bits) ((bits) > 16 ? 2 : 4)

/* Its shared memory holds each warp's sums, table and parts of norms; then their stages; then the input. */
enum {
    GEMV_TABLES_AT = GEMV_WARPS * GEMV_TOKENS * PANEL * 4,
    GEMV_SQUARES_AT = GEMV_TABLES_AT + GEMV_WARPS * TABLE_BYTES,
    GEMV_STAGES_AT = GEMV_SQUARES_AT + GEMV_TOKENS * GEMV_WARPS * 4,
};

/* In the wide kernel each warp has two whole panels, and the input has been staged before. Its shared memory holds the
 * tables, and then the stages, each of input and then panels; the sums take the stages' place at the end. */
enum {
    GEMM_WARPS = 4,
    GEMM_PANELS = 2 * GEMM_WARPS,
    GEMM_TOKENS = 64,
    GEMM_STAGES = 3,
    GEMM_STAGES_AT = GEMM_PANELS * TABLE_BYTES,
    GEMM_SUM_BYTES = GEMM_PANELS * GEMM_TOKENS * PANEL * 4,
};
#define GEMM_STEPS(bits) ((bits) > 8 ? 1 : 2)

BEGIN_ARGUMENTS

/* Rows of F32, each to be multiplied by the gain if there is one. The norm's factor is applied to the products. */
struct rows {
    const float *x, *gain;
    float epsilon;
    int aligned; /* to 16 bytes, every row and the gain */
};

/* Some of one expert's choices, which are listed from `first` in the picks. */
struct tile {
    int expert, first, count;
};

/* For an expert, its addresses are from that one's start. */
struct part {
    uintptr_t panels, bias; /* the second is 0 for none */
    float *y;
    int rows, first_block;
};

enum gating {
    GATING_NONE,
    GATING_PAIRED, /* the second part is the gate of the first */
    GATING_LATE,   /* the one part is the gate of what is in its y */
};

/* Token i is row i of each y, and takes row i / sharers of the input. */
struct matmul_arguments {
    struct rows rows;      /* for the thin kernel */
    const uint8_t *staged; /* for the wide one, with the norm's factors or NULL */
    const float *factors;

    /* For experts. With no tiles, each choice is one. */
    const uintptr_t *table;
    const struct choice *choices;
    const struct tile *tiles;
    const int *picks;

    struct part parts[3];
    struct layout layout;
    int part_count, block_panels;
    int tokens, tile_tokens, tokens_per_row;
    int chunk_bytes, row_bytes; /* staged: of a panel, and of a row of input */
    enum gating gating;
    struct activation activation;
    float scale;
    int add;
};

/* A block for each row. */
struct stage_arguments {
    struct rows rows;
    uint8_t *staged;
    float *factors;
    int cols, row_bytes;
};

extern const struct kernel gemv_kernels[FORMAT_COUNT], gemm_kernels[FORMAT_COUNT], stage_kernel;

END_ARGUMENTS
