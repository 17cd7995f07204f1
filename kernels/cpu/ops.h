/* ops.h: the CPU backend's operations, which divide their work into items for the pool's threads. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"

#include <math.h>

/* Attention for a batch with few queries splits their keys between threads, and merges the partial results. */
enum { MAX_KEY_PARTS = 16, PARTIAL_FLOATS = 9 << 18 };

/* Room for the inputs of permuted matrices: 3 MB. That holds a token of a matrix and its gate of up to 2^20 columns. */
enum { GATHERED_BLOCKS = 1 << 16 };

struct cpu {
    struct backend backend;
    const struct isa *isa;
    struct pool *pool;
    struct thread_scratch *scratch; /* one for each thread */

    /* Scratch for the current operation. Only the pages that a model touches become resident. */
    struct matmul matmuls[MAX_EXPERTS];
    int first_items[MAX_EXPERTS + 1]; /* the first work item of each matmul, or of each span */
    int32_t picks[BATCH_MAX_ROWS * MAX_ACTIVE_EXPERTS], slots[BATCH_MAX_ROWS * MAX_ACTIVE_EXPERTS];
    float partials[PARTIAL_FLOATS];
    struct q8_block gathered[GATHERED_BLOCKS];
};

static inline struct cpu *cpu_of(struct backend *backend)
{
    return (struct cpu *)backend;
}

/* The index of the matmul or span, of `count`, that `item` belongs to according to `first_items`. */
static inline int cpu_run_of(const struct cpu *cpu, int count, int item)
{
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(cpu->first_items[middle] <= item ? &low : &high) = middle;
    }
    return low;
}

static inline float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* Calls fn(cpu, context, row) for each row, in parallel if there are enough of them. */
void cpu_each_row(struct cpu *cpu, int rows, void (*fn)(struct cpu *, const void *, int), const void *context);

/* Applies the input's norm, if it has one, and quantizes the rows if a matrix takes them so, in their own order. */
struct operand cpu_prepare(struct cpu *cpu, const struct input *input, const struct matrix *matrices, int count);

/* Runs the first `count` of `matmuls` together, and may overwrite them. */
void cpu_run_matmuls(struct cpu *cpu, int count);

/* The blocks of positions that one row of sparse attention sees: those listed, and then the unfinished one. */
struct selection {
    const int32_t *blocks;
    int count, unfinished;
};

/* As the instruction set's attend(), for queries of one row. Their `keys` count the selected positions. */
void cpu_attend_selected(const struct isa *isa, struct queries *queries, struct selection selection,
                         struct thread_scratch *scratch);

/* Runs a convolution whose state begins `offset` floats into each segment's. */
void cpu_conv_at(struct cpu *cpu, const struct conv_op *op, size_t offset);

/* Initializes some floats of a segment's `to` state from its `from` state, and returns them to be updated in place. */
float *cpu_inherit_state(const struct segment *segment, size_t first, size_t count);

void cpu_embed(struct backend *backend, const struct embed_op *op);
void cpu_gather(struct backend *backend, const struct gather_op *op);
void cpu_normalize(struct backend *backend, const struct normalize_op *op);
void cpu_elementwise(struct backend *backend, const struct elementwise_op *op);
void cpu_matmul(struct backend *backend, const struct matmul_op *op);
void cpu_head_matmul(struct backend *backend, const struct head_matmul_op *op);
void cpu_dot(struct backend *backend, const struct dot_op *op);
void cpu_mlp(struct backend *backend, const struct mlp_op *op);
void cpu_route(struct backend *backend, const struct route_op *op);
void cpu_experts(struct backend *backend, const struct experts_op *op);
void cpu_attend(struct backend *backend, const struct attend_op *op);
void cpu_select(struct backend *backend, const struct select_op *op);
void cpu_conv(struct backend *backend, const struct conv_op *op);
void cpu_delta(struct backend *backend, const struct delta_op *op);
void cpu_scan(struct backend *backend, const struct scan_op *op);
size_t cpu_scan_bytes(const struct backend *backend, const struct scan_shape *shape);
