/* backend.h: what a device can do, as a table of coarse operations over a batch of rows.
 *
 * Activations are F32, row-major and unpadded. Operations take effect in the order given and may only be queued, so a
 * result is seen through `download` alone. An operation's description, and any host array that it points to, is
 * borrowed for the call. One thread gives operations; `allocate`, `release` and `upload` may come from any. */
#pragma once

#include "kernels/matrix.h"

/* Every backend takes shapes up to these. */
enum {
    BATCH_MAX_ROWS = 512,
    HEAD_MAX_SIZE = 512,
    MAX_HEADS = 512,
    MAX_EXPERTS = 1024,
    MAX_ACTIVE_EXPERTS = 64,
};

/* Positions in one page of an attention block's keys and values. */
enum { PAGE_POSITIONS = 64 };

/* RMS normalisation: gain * x / sqrt(mean(x^2) + epsilon). With no gain it is skipped. */
struct norm {
    struct devmem *gain;
    float epsilon;
};

/* Rows on their way into a matrix. With a norm, `normed`, which may be `x`, gets the normalised rows. */
struct input {
    struct devmem *x;
    int rows;
    struct norm norm;
    struct devmem *normed;
};

/* out[i] = scale * table[tokens[i]] */
struct embed_op {
    struct matrix table;
    const int32_t *tokens;
    int rows;
    float scale;
    struct devmem *out;
};

/* out[i] = x[picks[i]] */
struct gather_op {
    struct devmem *x, *out;
    const int32_t *picks;
    int rows, width;
};

/* For each matrix, out = scale * (matrix x + bias), or out += that. */
struct project_op {
    struct input input;
    int count;
    struct matrix matrices[3];
    struct devmem *outs[3];
    float scale;
    bool add;
};

/* down (silu(gate x) * up x) */
struct mlp {
    struct matrix gate, up, down;
};

/* An expert is one piece of memory that holds its three matrices in that order. */
static inline size_t mlp_place(struct mlp *mlp, struct devmem *base)
{
    struct matrix *matrices[] = { &mlp->gate, &mlp->up, &mlp->down };
    size_t offset = 0;
    for (int i = 0; i < 3; i++) {
        matrices[i]->panels = base ? devmem_at(base, offset) : NULL;
        offset += encoding_packed_bytes(matrices[i]->encoding, matrices[i]->rows, matrices[i]->cols);
    }
    return offset;
}

/* out += scale * mlp(x) */
struct mlp_op {
    struct input input;
    struct mlp mlp;
    float scale;
    struct devmem *hidden; /* scratch [rows][gate.rows] */
    struct devmem *out;
};

struct choice {
    int32_t expert;
    float weight;
};

/* Chooses each row's `active` best experts, best first and the lower number on a tie, weighted by a softmax over the
 * chosen scores. */
struct route_op {
    struct input input;
    struct matrix router;
    int active;
    struct devmem *scores;  /* scratch [rows][experts] */
    struct devmem *choices; /* struct choice [rows][active] */
};

/* out += scale * sum of weight * expert(x), in the order of the choices. */
struct experts_op {
    struct devmem *x;
    int rows, experts, active;
    struct mlp shape;     /* the same for all; its addresses are not used */
    struct devmem *table; /* struct devmem *[experts]: where each one is */
    struct devmem *choices;
    float scale;
    struct devmem *hidden, *results; /* scratch [rows * active][gate.rows], and [rows * active][down.rows] */
    struct devmem *out;
};

struct heads {
    int queries, keys; /* how many of each; query head h uses key head h / (queries / keys) */
    int key_size, value_size;
};

/* Consecutive positions of one sequence, which are consecutive rows of the batch. */
struct span {
    int rows, position;
    struct devmem *const *pages; /* by position / PAGE_POSITIONS; those before the window are not looked at */
};

/* Normalises each head of q and k, rotates them, stores k and v in the pages, and attends causally. Overwrites q, k. */
struct attend_op {
    struct heads heads;
    struct devmem *q, *k, *v, *out;
    const struct span *spans;
    int span_count;
    struct norm q_norm, k_norm;
    const float *frequencies; /* [rotary / 2], in radians a position; element i turns with element i + rotary / 2 */
    int rotary;
    float rotary_gain;
    float scale; /* of the scores */
    int window;  /* the keys that a query sees, its own included; 0 for all */
};

struct backend {
    const char *device;  /* "cpu" */
    const char *kernels; /* "avx512" */
    int threads;

    void (*close)(struct backend *backend);

    /* Aligned to 64 bytes, or NULL. Released memory goes back to the system. */
    struct devmem *(*allocate)(struct backend *backend, size_t size);
    void (*release)(struct backend *backend, struct devmem *memory, size_t size);
    void (*upload)(struct backend *backend, struct devmem *to, const void *from, size_t size);
    void (*download)(struct backend *backend, void *to, struct devmem *from, size_t size);
    void (*copy)(struct backend *backend, struct devmem *to, struct devmem *from, size_t size);

    /* The size of a page, whose layout is the backend's own. */
    size_t (*page_bytes)(const struct backend *backend, const struct heads *heads);

    void (*embed)(struct backend *backend, const struct embed_op *op);
    void (*gather)(struct backend *backend, const struct gather_op *op);
    void (*project)(struct backend *backend, const struct project_op *op);
    void (*attend)(struct backend *backend, const struct attend_op *op);
    void (*mlp)(struct backend *backend, const struct mlp_op *op);
    void (*route)(struct backend *backend, const struct route_op *op);
    void (*experts)(struct backend *backend, const struct experts_op *op);
};
