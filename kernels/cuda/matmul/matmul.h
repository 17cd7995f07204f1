/* matmul.h: the GEMV and GEMM kernels, which multiply packed matrices by rows of input.
 *
 * Both stream panels into shared memory, a chunk of columns at a time, and decode them straight into the fragments of a
 * BF16 mma. Weights are exact: a value that BF16 cannot hold is a sum of pieces, and scales are applied afterwards.
 * Inputs are rounded to BF16. A block's x is its tile of tokens, and its y is its run of panels. If each
 * head has a matrix, its z is the head, and a token has a row of the input and of the output for each head. */
#pragma once

#include "kernels/cuda/matmul/layout.h"
#include "kernels/cuda/moe/moe.h"

/* A format is what a kernel is compiled for. Each type of weight is one, whose kernel reads the rest of the encoding
 * from its arguments. These common encodings are formats too, with about half the instructions. */
// clang-format off
#define EACH_FIXED_FORMAT(X)                                 \
    X(MXFP4,  ELEMENT_E2M1,   ELEMENT_E8M0, 32)              \
    X(Q8_0,   ELEMENT_UINT8,  ELEMENT_F16,  32, 128)         \
    X(Q4_K,   ELEMENT_UINT4,  ELEMENT_INT8, 32, 0, true)     \
    X(Q5_K,   ELEMENT_UINT5,  ELEMENT_INT8, 32, 0, true)     \
    X(Q6_K,   ELEMENT_UINT6,  ELEMENT_INT8, 16, 32)          \
    X(IQ4_XS, ELEMENT_IQ4_NL, ELEMENT_INT8, 32)
#define FORMAT_NAME(name, ...) FORMAT_##name,
#define FORMAT_ENCODING(name, ...) { __VA_ARGS__ },

enum { LAST_ELEMENT_FORMAT = ELEMENT_INT8 - 1, EACH_FIXED_FORMAT(FORMAT_NAME) FORMAT_COUNT };
// clang-format on

/* A staged step of an input is BF16, in the order in which lanes read it. */
enum { STAGED_STEP_BYTES = 2 * STEP, TABLE_BYTES = 16 * 4 };

/* GEMV is bound by memory. Its warps divide the columns of up to 8 panels, and it stages its own input. */
enum { GEMV_WARP_SHIFT = 3, GEMV_WARPS = 1 << GEMV_WARP_SHIFT, GEMV_TOKENS = 8 };
#define GEMV_STEPS(bits) ((bits) > 8 ? 1 : (bits) > 4 ? 2 : 4) /* steps in a chunk of about 1 KB */
#define GEMV_STAGES(bits) ((bits) > 16 ? 2 : 4)

/* GEMV's shared memory holds each warp's sums, table and sums of squares; then the warps' stages; then the input. */
enum {
    GEMV_TABLES_AT = GEMV_WARPS * GEMV_TOKENS * PANEL * 4,
    GEMV_SQUARES_AT = GEMV_TABLES_AT + GEMV_WARPS * TABLE_BYTES,
    GEMV_STAGES_AT = GEMV_SQUARES_AT + GEMV_TOKENS * GEMV_WARPS * 4,
};

/* In GEMM each warp has two whole panels, and stage_kernel has prepared the input. Shared memory holds the tables and
 * then the stages, each with input and then panels. The sums reuse the stages' memory at the end. */
enum {
    GEMM_PANEL_SHIFT = 3,
    GEMM_PANELS = 1 << GEMM_PANEL_SHIFT,
    GEMM_WARPS = GEMM_PANELS / 2,
    GEMM_TOKENS = 64,
    GEMM_STAGES_AT = GEMM_PANELS * TABLE_BYTES,
    GEMM_SUM_BYTES = GEMM_PANELS * GEMM_TOKENS * PANEL * 4,
};
#define GEMM_STEPS(bits) ((bits) >= 8 ? 1 : 2) /* so that two blocks fit in the 100 KB of a desktop GPU's SM */
#define GEMM_STAGES(bits) ((bits) == 8 || (bits) == 16 ? 4 : 3)

BEGIN_ARGUMENTS

/* F32 input rows, which are multiplied by the gain if there is one. The norm's factor is applied to the outputs. */
struct rows {
    const float *x, *gain;
    float epsilon;
    int aligned; /* every row, and the gain, is aligned to 16 bytes, and there is no order */
};

/* Some of the choices of one expert. They are listed in `picks`, from index `first`. */
struct tile {
    int expert, first, count;
};

/* One matrix of a launch. For experts, `panels` and `bias` are offsets from the expert's address. */
struct part {
    uintptr_t panels, bias; /* `bias` is 0 for none */
    float *y;
    int rows, first_block;
};

enum gating {
    GATING_NONE,
    GATING_PAIRED, /* the second part is the gate of the first */
    GATING_LATE,   /* the only part is the gate of the values already in its y */
};

/* What the last blocks of a GEMV do with the outputs of a single row, in place of another launch. They either route it,
 * if `route` has scores, or sum its experts, if `combine` has an `out`. */
struct ending {
    int *counters;
    struct route_arguments route;
    struct combine_arguments combine;
};

/* Token i is row i of each y, and several consecutive tokens may read the same row of the input. */
struct matmul_arguments {
    struct rows rows;      /* GEMV's input */
    uintptr_t order;       /* in which GEMV reads its columns, or 0; it is found as a part's `panels` are */
    const uint8_t *staged; /* GEMM's input; `factors` are its norm's, or NULL */
    const float *factors;

    /* For experts. If `tiles` is NULL, each choice is a tile of its own. */
    const uintptr_t *table;
    const struct choice *choices;
    const struct tile *tiles;
    const int *picks;

    size_t head_bytes; /* from one head's matrix to the next */
    size_t y_stride;   /* the floats from one row of y to the next; 0 stands for the part's rows */

    struct part parts[MAX_MATMUL_MATRICES];
    struct layout layout;
    int part_count;
    int panel_shift; /* log2 of a block's panels */
    int tokens, tile_tokens;
    unsigned rows_per_token;    /* 2^31 / the tokens that share an input row, rounded up */
    int chunk_bytes, row_bytes; /* the staged sizes of a panel's chunk and of an input row */
    enum gating gating;
    struct activation activation;
    float scale;
    int add;
    int choices_pending; /* the launch just before may be writing the choices or the tiles */
    int prefetch_bytes;  /* of each panel, to read into L2 while the earlier launches run */
    struct ending ending;
};

/* Converts the input for GEMM, with a block for each row. */
struct stage_arguments {
    struct rows rows;
    const int32_t *order; /* of a permuted matrix's columns, or NULL */
    uint8_t *staged;
    float *factors;
    int cols, row_bytes;
};

extern const struct kernel gemv_kernels[FORMAT_COUNT], gemm_kernels[FORMAT_COUNT], stage_kernel;

END_ARGUMENTS
