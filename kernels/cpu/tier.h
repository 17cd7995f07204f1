/* tier.h: the arithmetic of the CPU backend, one thread's share at a time. Each instruction set fills this table. */
#pragma once

#include "kernels/backend.h"

#include <stdalign.h>
#include <sys/param.h>

/* The most that one call is given. */
enum { SHARE_ROWS = 256, SHARE_TOKENS = 264, SHARE_QUERIES = 12 };

/* Working rows have one stride, known when compiling, which is off a power of two so that they use all cache sets. */
enum { LINE = 512, LINE_STRIDE = LINE + 16 };

/* One for each thread. */
struct workspace {
    alignas(64) float inputs[SHARE_QUERIES][LINE_STRIDE];
    float scores[SHARE_QUERIES][LINE_STRIDE];
    float sums[SHARE_TOKENS][LINE_STRIDE];
};

/* y[t] = scale * (matrix x[t] + bias), times silu(gate x[t] + its bias) if there is a gate; or y[t] += that. */
struct product {
    struct matrix matrix, gate;
    const float *x;
    const int32_t *picks; /* if set, token t reads row picks[t] of x */
    float *y;
    int tokens;
    float scale;
    bool add;
};

static inline const float *product_input(const struct product *product, int token)
{
    return product->x + (size_t)(product->picks ? product->picks[token] : token) * product->matrix.cols;
}

struct range {
    int first, count;
};

/* Queries that share one head of one sequence's keys. */
struct queries {
    const struct heads *heads;
    struct devmem *const *pages;
    int key_head, count;
    float scale;
    struct query {
        const float *q;
        struct range keys; /* the positions to attend to, maybe none */
        float *out;        /* gets the sum of e^(score - peak) * value */
        float peak, total; /* get the highest score, and the sum of e^(score - peak) */
    } each[SHARE_QUERIES];
};

struct tier {
    const char *name;
    enum encoding page_encoding;

    /* Some rows, starting at a panel, for some tokens. The bits of a result do not depend on how the work is cut. */
    void (*multiply)(const struct product *product, struct range rows, struct range tokens, struct workspace *space);
    void (*attend)(struct queries *queries, struct workspace *space);
    void (*norm)(float *out, const float *x, const float *gain, int size, float epsilon);
    void (*accumulate)(float *sum, const float *x, float scale, int size);

    /* Writes one position of one head into its page. */
    void (*remember)(const struct matrix *keys, const struct matrix *values, int slot, const float *k, const float *v);
};

extern const struct tier tier_reference, tier_portable, tier_avx2, tier_avx512;

/* A page holds two packed matrices for each head: its keys, one to a row, and its values, one to a column. Attention
 * is then two ordinary products. */
static inline size_t page_head_bytes(enum encoding encoding, const struct heads *heads)
{
    return encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->key_size) +
           encoding_packed_bytes(encoding, heads->value_size, PAGE_POSITIONS);
}

struct page_head {
    struct matrix keys, values;
};

static inline struct page_head page_head(enum encoding encoding, const struct heads *heads, struct devmem *page,
                                         int head)
{
    struct devmem *keys = devmem_at(page, head * page_head_bytes(encoding, heads));
    struct devmem *values = devmem_at(keys, encoding_packed_bytes(encoding, PAGE_POSITIONS, heads->key_size));
    return (struct page_head){ { encoding, PAGE_POSITIONS, heads->key_size, keys },
                               { encoding, heads->value_size, PAGE_POSITIONS, values } };
}

/* The index of an element in an F32 or F16 matrix. */
static inline size_t element_at(const struct matrix *matrix, int row, int col)
{
    return ((size_t)(row / PANEL) * roundup(matrix->cols, matrix->encoding == ENCODING_F16 ? 2 : 1) + col) * PANEL +
           row % PANEL;
}
