/* backend.h: what a device can do, as a table of coarse operations over a batch of rows.
 *
 * Activations are F32, row-major and unpadded. Operations take effect in the order given and may only be queued, so a
 * result is seen through `download` alone. An operation's description, and any host array that it points to, is
 * borrowed for the call. One thread gives operations; `allocate`, `release`, `upload_weights`, `download_weights` and
 * `finish` may come from any. */
#pragma once

#include "kernels/matrix.h"
#include "kernels/sample.h"

/* Every backend takes shapes up to these. */
enum {
    BATCH_MAX_ROWS = 512,
    MAX_HEAD_DIM = 512,
    MAX_HEADS = 512,
    MAX_EXPERTS = 1024,
    MAX_ACTIVE_EXPERTS = 64,
    SCAN_MAX_TAPS = 16,
    SAMPLE_MAX_ADJUSTS = 8192,
};

/* Positions in one page of an attention block's keys and values. */
enum { PAGE_POSITIONS = 64 };

/* RMS normalisation: gain * x / sqrt(mean(x^2) + epsilon). With no gain it is skipped. */
struct norm {
    struct devmem *gain;
    float epsilon;
};

/* Rows on their way into a matrix. With a norm, `normed` is scratch for the normalised rows, and may be `x`. */
struct input {
    struct devmem *x;
    int rows;
    struct devmem *workspace; /* scratch: workspace_bytes() for each row of the largest input, hidden ones included */
    struct norm norm;
    struct devmem *normed;
};

/* Room for a backend to put one row of an input into the form that its kernels take. */
static inline size_t workspace_bytes(int cols)
{
    return howmany((size_t)cols, STEP) * 64;
}

/* out[i] = scale * weights[i] * table[tokens[i]], or out[i] += that. */
struct embed_op {
    struct matrix table;
    const int32_t *tokens;
    int rows;
    float scale;
    struct devmem *out;
    const float *weights; /* NULL for ones */
    bool add;
};

/* out[i] = x[picks[i]], or out[i] += that. */
struct gather_op {
    struct devmem *x, *out;
    const int32_t *picks;
    int rows, width;
    bool add;
};

/* out = norm(x) + bias, which may be in place. A LayerNorm is `centered`: each row first loses its mean. */
struct normalize_op {
    struct devmem *x, *out;
    int rows, width;
    struct norm norm;
    struct devmem *bias; /* F32 [width], or NULL */
    bool centered;
};

enum activation_kind {
    ACTIVATION_NONE,
    ACTIVATION_SWIGLU,  /* gate * sigmoid(gate) * up */
    ACTIVATION_CLAMPED, /* gate * sigmoid(slope * gate) * (up + 1), with gate <= limit and |up| <= limit */
    ACTIVATION_RELU2,   /* max(up, 0)^2, with no gate */
    ACTIVATION_GELU,    /* up * (1 + erf(up / sqrt(2))) / 2, with no gate */
};

struct activation {
    enum activation_kind kind;
    float slope, limit;
};

static inline bool activation_is_gated(struct activation activation)
{
    return activation.kind == ACTIVATION_SWIGLU || activation.kind == ACTIVATION_CLAMPED;
}

/* For each matrix, out = scale * activation(matrix x + bias), or out += that. */
struct matmul_op {
    struct input input;
    int count;
    struct matrix matrices[3];
    struct devmem *outs[3];
    float scale;
    bool add;
    struct activation activation; /* one with no gate */
};

/* down activation(gate x, up x) */
struct mlp {
    struct matrix gate, up, down; /* a gate that is not used has no rows */
    struct activation activation;
    bool biased; /* for mlp_place() */
};

/* An expert is one piece of memory that holds its three matrices in that order, each followed by any bias. */
static inline size_t mlp_place(struct mlp *mlp, struct devmem *base)
{
    struct matrix *matrices[] = { &mlp->gate, &mlp->up, &mlp->down };
    size_t offset = 0;
    for (int i = 0; i < 3; i++) {
        matrices[i]->panels = base ? devmem_at(base, offset) : NULL;
        offset += encoding_packed_bytes(matrices[i]->encoding, matrices[i]->rows, matrices[i]->cols);
        matrices[i]->bias = base && mlp->biased ? devmem_at(base, offset) : NULL;
        offset += mlp->biased ? roundup(matrices[i]->rows * sizeof(float), 64) : 0;
    }
    return offset;
}

/* out += scale * mlp(x) */
struct mlp_op {
    struct input input;
    struct mlp mlp;
    float scale;
    struct devmem *hidden; /* scratch [rows][up.rows] */
    struct devmem *out;
};

struct choice {
    int32_t expert;
    float weight;
};

struct routing {
    int active;              /* experts for each row */
    bool sigmoid;            /* an expert's weight is that of its score, and not its share of a softmax over all */
    bool normalize;          /* the chosen weights are divided by their sum */
    int groups, topk_groups; /* experts come from the best few of equal groups, by the sum of each one's best two */
    float scale;             /* of the weights, at the end */
};

/* Chooses each row's best experts, best first and the lower number on a tie. With a norm it leaves the normalised rows
 * in `normed`, which is not `x`. */
struct route_op {
    struct input input;
    struct matrix router;
    struct routing routing;
    struct devmem *score_bias; /* F32 [experts], or NULL: added to sigmoid weights for the choosing alone */
    struct devmem *scores;     /* scratch [rows][experts] */
    struct devmem *choices;    /* struct choice [rows][active] */
};

/* out = scale * sum of weight * expert(x), in the order of the choices, or out += that. It can be done in several calls
 * that share `results`, each with some of the experts, of which only the last has an `out`. On a GPU `results` are in
 * the order of the choices, so that some can be uploaded instead, and a call with no `table` only sums them. */
struct experts_op {
    struct input input;
    int experts, active;
    struct mlp shape;     /* the same for all; its addresses are not used */
    struct devmem *table; /* struct devmem *[experts]: where each one is, or NULL if it is not to be run now */
    struct devmem *choices;
    float scale;
    bool add;
    struct devmem *hidden, *results; /* scratch [rows * active][up.rows], and [rows * active][down.rows] */
    struct devmem *out;
};

struct heads {
    int n_heads, n_kv_heads; /* how many of each; query head h uses key head h / (queries / keys) */
    int head_dim, v_head_dim;
};

/* Consecutive positions of one sequence, which are consecutive rows of the batch. */
struct span {
    int rows, position;
    struct devmem *const *pages; /* by position / PAGE_POSITIONS; those before the window are not looked at */
    int length;                  /* of the whole sequence, for queries that see ahead */
};

/* Where a patch is in its picture. */
struct pos2d {
    int32_t row, column;
};

/* Normalises each head of q and k, rotates them, stores k and v in the pages, and attends. Overwrites q and k. With no
 * q it only stores, and with no k it only attends, so that a whole sequence can be stored before any of it sees ahead.
 */
struct attend_op {
    struct heads heads;
    struct devmem *q, *k, *v, *out;
    const struct span *spans;
    int span_count;
    struct norm q_norm, k_norm;
    const float *frequencies; /* [rotary / 2], in radians a position; element i turns with element i + rotary / 2 */
    int rotary;
    float rotary_gain;
    float scale;          /* of the scores */
    int window;           /* the keys that a query sees up to its own, and with that; 0 for all */
    struct devmem *sinks; /* F32 [queries], or NULL: for each head, one more score, which has no value */
    int lookahead;        /* the keys that it sees after its own; INT_MAX for all */

    /* NULL, or one for each row. Then the first half of the frequencies turn by its row, and the rest by its column. */
    const struct pos2d *pos2d;
};

/* A Mamba-2 mixer has `heads` of `size` channels. Each channel has `states` values, and each group of heads shares the
 * vectors B and C that write and read them. */
struct scan_shape {
    int heads, size, groups, states;
    int taps; /* of the convolution */
};

static inline int scan_width(const struct scan_shape *shape)
{
    return shape->heads * shape->size;
}

/* What goes through the convolution: x, B and C. */
static inline int scan_convolved(const struct scan_shape *shape)
{
    return scan_width(shape) + 2 * shape->groups * shape->states;
}

/* Consecutive rows that take one sequence's state on. `from` may be `to`, an earlier stretch's `to`, or NULL for zeros.
 */
struct segment {
    int rows;
    struct devmem *from, *to;
};

/* All that lies between Mamba-2's two projections: the convolution, the recurrence, the gate and the grouped norm. */
struct scan_op {
    struct scan_shape shape;
    struct devmem *x;   /* each row is the gate, what is to be convolved, and a time step for each head; overwritten */
    struct devmem *out; /* [rows][width] */
    const struct segment *segments;
    int segment_count;
    struct devmem *kernel, *kernel_bias; /* F32 [convolved][taps], and [convolved] or NULL */
    struct devmem *A_log, *D, *dt_bias;  /* F32 [heads]: A_log, D and dt_bias */
    float dt_min, dt_max;
    struct norm norm;
};

/* tokens[i] = sample_token(logits[i], draws[i]), or -1 if those are not all finite. It may overwrite the logits of rows
 * that have tweaks. */
struct sample_op {
    struct devmem *logits; /* [rows][vocabulary] */
    int rows, vocabulary;
    const struct sample_params *row_params; /* each with up to SAMPLE_MAX_ADJUSTS */
    struct devmem *tokens;                  /* int32_t [rows] */
};

/* Why a backend could not be opened or started. */
struct backend_error {
    bool no_device; /* the machine has no such device, which is not worth a warning */
    bool no_memory; /* the device was too full, so a later try may succeed */
    char text[256]; /* the reason and the remedy, for the user */
};

/* In bytes. */
struct backend_memory {
    uint64_t total;       /* the device's memory */
    uint64_t free;        /* what no program is using; equal to `total` while the backend is stopped */
    uint64_t own, pinned; /* what the backend keeps for itself on the device, and in pinned RAM */
};

struct backend {
    const char *device;  /* "cpu", "cuda:0" */
    const char *kernels; /* "avx512", "NVIDIA H100 (sm_90)" */
    int threads;
    uint64_t slice_macs; /* multiply-adds that take it some 30 ms: a step that can be cut is cut to this */

    void (*close)(struct backend *backend);

    /* Aligned to 64 bytes, or NULL. Released memory goes back to the system. */
    struct devmem *(*allocate)(struct backend *backend, size_t size);
    void (*release)(struct backend *backend, struct devmem *memory, size_t size);
    void (*upload)(struct backend *backend, struct devmem *to, const void *from, size_t size);
    void (*download)(struct backend *backend, void *to, struct devmem *from, size_t size);
    void (*copy)(struct backend *backend, struct devmem *to, struct devmem *from, size_t size);

    /* The sizes of a page and of a scan's state, whose layouts are the backend's own. */
    size_t (*page_bytes)(const struct backend *backend, const struct heads *heads);
    size_t (*scan_bytes)(const struct backend *backend, const struct scan_shape *shape);

    void (*embed)(struct backend *backend, const struct embed_op *op);
    void (*gather)(struct backend *backend, const struct gather_op *op);
    void (*normalize)(struct backend *backend, const struct normalize_op *op);
    void (*matmul)(struct backend *backend, const struct matmul_op *op);
    void (*attend)(struct backend *backend, const struct attend_op *op);
    void (*scan)(struct backend *backend, const struct scan_op *op);
    void (*mlp)(struct backend *backend, const struct mlp_op *op);
    void (*route)(struct backend *backend, const struct route_op *op);
    void (*experts)(struct backend *backend, const struct experts_op *op);

    /* An upload of weights, which may overtake operations that are queued, and is complete when it returns. */
    void (*upload_weights)(struct backend *backend, struct devmem *to, const void *from, size_t size);

    /* The rest are NULL for a device that does each operation as it is given, in the host's own memory. */

    /* These block. Until it is started, a backend answers only page_bytes(), scan_bytes() and memory(). All its memory
     * must be released before it is stopped, and it may then be started again. */
    bool (*start)(struct backend *backend, struct backend_error *error);
    void (*stop)(struct backend *backend);
    struct backend_memory (*memory)(struct backend *backend);

    void (*sample)(struct backend *backend, const struct sample_op *op);

    /* A download of weights, on the same terms as `upload_weights`. */
    void (*download_weights)(struct backend *backend, void *to, struct devmem *from, size_t size);

    /* These start what is queued, and the second waits for it. */
    void (*submit)(struct backend *backend);
    void (*finish)(struct backend *backend);

    /* NULL, or why it has stopped for good. From then on operations do nothing, and downloads give zeros. */
    const char *(*fault)(struct backend *backend);

    size_t granule; /* to which large allocations are rounded up, if that is enough to matter */
};

static inline bool backend_is_host(const struct backend *backend)
{
    return !backend->download_weights;
}
