/* isa.h: the CPU backend's arithmetic, as a table that each instruction set fills. A call is one thread's work item. */
#pragma once

#include "kernels/backend.h"

#include <stdalign.h>
#include <sys/param.h>

/* The largest work item. */
enum { ITEM_ROWS = 256, ITEM_TOKENS = 264, ITEM_QUERIES = 12 };

/* A line is a row of scratch. Its stride is a constant, and not a power of two, so that lines use all cache sets. */
enum { LINE = 512, LINE_STRIDE = LINE + 16 };

/* One step of an input, quantized to int8 for a matmul with codes. */
struct q8_block {
    int8_t values[STEP];
    float scale;
    float sum, half_sums[2]; /* of scale * values */
};

_Static_assert(sizeof(struct q8_block) == 48, "workspace_bytes() allows 64 bytes for each");

struct thread_scratch {
    alignas(64) float inputs[ITEM_QUERIES][LINE_STRIDE];
    float scores[ITEM_QUERIES][LINE_STRIDE];
    float sums[ITEM_TOKENS][LINE_STRIDE];
    float page[2 * PAGE_POSITIONS * MAX_HEAD_DIM]; /* one KV head's page, gathered for sparse attention */
    float block_scores[MAX_INDEX_BLOCKS];          /* an indexer's, for one row */
};

/* Input rows, and their quantized copy if the instruction set and the matrix need one. */
struct operand {
    const float *x;
    const struct q8_block *q8;
};

/* y[t] = scale * activation(gate x[t] + its bias, matrix x[t] + its bias); or y[t] += that. */
struct matmul {
    struct matrix matrix, gate;
    struct activation activation;
    struct operand in;
    const int32_t *picks; /* if set, token t reads row picks[t] of the input */
    float *y;
    int tokens;
    float scale;
    bool add;
    int y_stride;              /* the floats from one token's y to the next; 0 stands for the matrix's rows */
    struct q8_block *gathered; /* for each token, its input in the matrix's order and in the gate's, if they have one */
};

static inline float *matmul_output(const struct matmul *matmul, int token)
{
    return matmul->y + (size_t)token * (matmul->y_stride ?: matmul->matrix.rows);
}

static inline size_t matmul_row(const struct matmul *matmul, int token)
{
    return matmul->picks ? matmul->picks[token] : token;
}

static inline const float *matmul_input(const struct matmul *matmul, int token)
{
    return matmul->in.x + matmul_row(matmul, token) * matmul->matrix.cols;
}

static inline const struct q8_block *matmul_q8(const struct matmul *matmul, int token)
{
    return matmul->in.q8 + matmul_row(matmul, token) * howmany(matmul->matrix.cols, STEP);
}

/* The size of one token's part of `gathered`. */
static inline size_t matmul_gathered_blocks(const struct matmul *matmul)
{
    return (size_t)(matmul->matrix.encoding.permuted + matmul->gate.encoding.permuted) *
           howmany(matmul->matrix.cols, STEP);
}

/* A token's input for the matmul's matrix or its gate, which is permuted. */
static inline struct q8_block *matmul_gathered(const struct matmul *matmul, const struct matrix *matrix, int token)
{
    bool second = matrix == &matmul->gate && matmul->matrix.encoding.permuted;
    return matmul->gathered + token * matmul_gathered_blocks(matmul) + (second ? howmany(matrix->cols, STEP) : 0);
}

struct range {
    int first, count;
};

/* Queries that share one head of one sequence's keys. */
struct queries {
    const struct heads *heads;
    struct devmem *const *pages;
    int kv_head, count;
    float scale;
    struct query {
        const float *q;
        struct range keys; /* the positions to attend to, which may be none */
        float *out;        /* output: the sum of e^(score - peak) * value */
        float peak, total; /* outputs: the highest score, and the sum of e^(score - peak) */
    } each[ITEM_QUERIES];
};

/* One token through one head of a scan. The state is an F32 matrix, with a row for each channel. */
struct recurrence {
    float *state;
    int size, states;
    float decay, step, D;
    const float *x, *b, *c;
    float *y; /* state = decay * state + step * x b, and then y = state c + D * x */
};

/* Consecutive rows of one sequence through some channels of a convolution, in place. */
struct conv_run {
    float *x;
    const float *kernel, *bias; /* [channels][taps], and [channels] or NULL */
    float *history;             /* the inputs before the first row, oldest first */
    size_t x_stride, history_stride;
    int rows, channels, taps, dilation;
    bool silu;
};

enum { DELTA_CHUNK = 16 };

/* Up to DELTA_CHUNK consecutive rows through one head of Gated DeltaNet. The state is [strips][key_dim][DELTA_STRIP].
 */
struct delta_chunk {
    float *state;
    int rows, key_dim, value_dim;
    const float *q, *k, *v; /* q and k are normalized */
    float *out;
    size_t stride, out_stride;
    float log_decay[DELTA_CHUNK], beta[DELTA_CHUNK];
};

/* An indexer's score for each of the first `count` blocks of one sequence. */
struct index_scoring {
    const struct heads *heads;
    struct devmem *const *pages;
    const float *q; /* [index_heads][index_dim] */
    int index_heads, count;
    float *scores;
};

struct isa {
    const char *name, *family; /* see cpu_isa_name() */
    struct encoding page_encoding;

    /* Quantizes one row for matmuls with codes. NULL in the reference, which multiplies F32 inputs. */
    void (*quantize)(struct q8_block *out, const float *x, int size);

    /* Computes some rows, starting at a panel, for some tokens. How the work is divided changes no bit of a result. */
    void (*run_matmul)(const struct matmul *matmul, struct range rows, struct range tokens,
                       struct thread_scratch *scratch);
    void (*attend)(struct queries *queries, struct thread_scratch *scratch);
    void (*scan_step)(const struct recurrence *recurrence);
    void (*score_blocks)(const struct index_scoring *scoring, struct thread_scratch *scratch);
    void (*convolve)(const struct conv_run *run);
    void (*delta_chunk)(const struct delta_chunk *chunk);
    float (*dot)(const float *a, const float *b, int size);
    void (*silu)(float *x, int size);
    void (*norm)(float *out, const float *x, const float *gain, int size, float epsilon);
    void (*accumulate)(float *sum, const float *x, float scale, int size);

    /* One row of the operation, whose operands are at these addresses. */
    void (*elementwise)(const struct elementwise_op *op, const float *x, const float *y, float *out);

    /* Writes one position of one head into its page. `values` may have no rows. */
    void (*store_kv)(const struct matrix *keys, const struct matrix *values, int slot, const float *k, const float *v);
};

/* Fills in the table from run_matmul on, with the static functions of the same names. */
#define ISA_KERNELS                                                                                               \
    run_matmul, attend, scan_step, score_blocks, convolve, delta_chunk, dot, silu, norm, accumulate, elementwise, \
        store_kv

extern const struct isa isa_reference, isa_portable, isa_avx2, isa_avx512, isa_avx512_vnni;

/* A page holds two packed matrices for each KV head: its keys, one to a row, and its values, one to a column. Attention
 * is then two ordinary matmuls. Latent attention has only the keys. */
static inline size_t page_head_bytes(struct encoding encoding, const struct heads *heads)
{
    return encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->head_dim) +
           (heads->latent ? 0 : encoding_packed_bytes(encoding, heads->v_head_dim, PAGE_POSITIONS));
}

/* An indexer's keys follow the KV heads, as two packed matrices: a row for each position, and one for each block. */
struct page_index {
    struct matrix positions, blocks;
};

static inline struct page_index page_index(struct encoding encoding, const struct heads *heads, struct devmem *page)
{
    struct devmem *positions = devmem_at(page, heads->n_kv_heads * page_head_bytes(encoding, heads));
    struct devmem *blocks = devmem_at(positions, encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->index_dim));
    return (struct page_index){ { encoding, PAGE_POSITIONS, heads->index_dim, positions },
                                { encoding, PAGE_POSITIONS / heads->index_block, heads->index_dim, blocks } };
}

static inline size_t page_total_bytes(struct encoding encoding, const struct heads *heads)
{
    size_t bytes = heads->n_kv_heads * page_head_bytes(encoding, heads);
    if (!heads->index_block)
        return bytes;
    return bytes + encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->index_dim) +
           encoding_packed_bytes(encoding, PAGE_POSITIONS / heads->index_block, heads->index_dim);
}

struct page_head {
    struct matrix keys, values;
};

static inline struct page_head page_head(struct encoding encoding, const struct heads *heads, struct devmem *page,
                                         int head)
{
    struct devmem *keys = devmem_at(page, head * page_head_bytes(encoding, heads));
    struct devmem *values = devmem_at(keys, encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->head_dim));
    return (struct page_head){ { encoding, PAGE_POSITIONS, heads->head_dim, keys },
                               { encoding, heads->latent ? 0 : heads->v_head_dim, PAGE_POSITIONS, values } };
}

/* The index of an element in an F32 or F16 matrix. */
static inline size_t element_at(const struct matrix *matrix, int row, int col)
{
    return ((size_t)(row / PANEL) * roundup(matrix->cols, matrix->encoding.values == ELEMENT_F16 ? 2 : 1) + col) *
               PANEL +
           row % PANEL;
}
