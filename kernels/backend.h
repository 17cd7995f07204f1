/* backend.h: what a device can do, as a table of coarse operations over a batch of rows.
 *
 * Activations are F32, row-major and unpadded. Operations take effect in order but may only be queued, so results must
 * be read with download(). An operation's struct, and any host array that it points to, is borrowed for the call. One
 * thread issues operations; allocate(), release(), finish() and the copies of weights may be called from any. */
#pragma once

#include "kernels/matrix.h"
#include "kernels/sample.h"

/* Every backend takes shapes up to these. */
enum {
    BATCH_MAX_ROWS = 512,
    MAX_HEAD_DIM = 512,
    MAX_LATENT_HEAD_DIM = 576,
    MAX_HEADS = 512,
    MAX_EXPERTS = 1024,
    MAX_ACTIVE_EXPERTS = 64,
    MAX_PERMUTED_EXPERT_COLS = 16384, /* for each matrix of an expert that has a permuted one */
    MAX_D_CONV = 16,
    MAX_DILATION = 8,
    MAX_DELTA_DIM = 256,
    MAX_INDEX_HEADS = 64,
    MAX_INDEX_TOP_K = 4096,
    MAX_INDEX_BLOCKS = 1 << 20, /* in one sequence */
    MAX_MATMUL_MATRICES = 4,
    SAMPLE_MAX_ADJUSTS = 8192,
};

/* The positions in one page of the KV cache. */
enum { PAGE_POSITIONS = 64 };

/* RMSNorm: gain * x / sqrt(mean(x^2) + epsilon). A NULL gain means no norm. */
struct norm {
    struct devmem *gain;
    float epsilon;
};

/* The input rows of a matmul. If there is a norm, `normed` is scratch for the normalized rows, and may be `x`. */
struct input {
    struct devmem *x;
    int rows;
    struct devmem *workspace; /* workspace_bytes() for each row of the largest input, an MLP's hidden rows included */
    struct norm norm;
    struct devmem *normed;
};

/* The bytes in which a backend converts one input row to the form that its kernels take. */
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

/* out = norm(x) + bias, which may be in place. LayerNorm sets `centered`, which first subtracts each row's mean. */
struct normalize_op {
    struct devmem *x, *out;
    int rows, width;
    struct norm norm;
    struct devmem *bias; /* F32 [width], or NULL */
    bool centered;
    int groups; /* if not 0, a row is this many parts of `width`, each normalized alone with its own part of the gain */
};

/* Rows that start `stride` floats apart. With a stride of 0, one row stands for all. */
struct strided {
    struct devmem *at;
    int stride;
};

enum unary {
    UNARY_IDENTITY,
    UNARY_SIGMOID,
    UNARY_TANH,
    UNARY_GELU_TANH,   /* x * sigmoid(GELU_TANH_LOGIT(x)) */
    UNARY_SIGNED_SQRT, /* sign(x) * sqrt(max(|x|, SIGNED_SQRT_FLOOR)) */
};

#define SIGNED_SQRT_FLOOR 1e-6f

/* out = scale * unary(x) * y, or out += that: a gate, a sum, a scaling or a softcap. An operand at NULL stands for
 * ones, and either may be `out`. */
struct elementwise_op {
    int rows, width;
    struct strided x, y, out;
    enum unary unary;
    bool broadcast; /* x has one value for each row */
    float scale;
    bool add;
};

/* out[i] = scale * the dot product of row i of x and row i of y. */
struct dot_op {
    struct devmem *x, *y, *out;
    int rows, width;
    float scale;
};

enum activation_kind {
    ACTIVATION_NONE,
    ACTIVATION_SWIGLU,     /* gate * sigmoid(gate) * up */
    ACTIVATION_CLAMPED,    /* gate * sigmoid(slope * gate) * (up + 1), with gate <= limit and |up| <= limit */
    ACTIVATION_RELU2,      /* max(up, 0)^2, with no gate */
    ACTIVATION_GELU,       /* up * (1 + erf(up / sqrt(2))) / 2, with no gate */
    ACTIVATION_GEGLU,      /* gate * (1 + erf(gate / sqrt(2))) / 2 * up; transformers' "gelu" */
    ACTIVATION_GEGLU_TANH, /* gate * sigmoid(GELU_TANH_LOGIT(gate)) * up; transformers' "gelu_pytorch_tanh" */
};

/* (1 + tanh(z)) / 2 is sigmoid(2 z), and here z is sqrt(2 / pi) * (x + 0.044715 x^3). */
#define GELU_TANH_LOGIT(x) (1.595769122f * (x) * (1 + 0.044715f * (x) * (x)))

struct activation {
    enum activation_kind kind;
    float slope, limit;
};

static inline bool activation_is_gated(struct activation activation)
{
    return activation.kind == ACTIVATION_SWIGLU || activation.kind == ACTIVATION_CLAMPED ||
           activation.kind == ACTIVATION_GEGLU || activation.kind == ACTIVATION_GEGLU_TANH;
}

/* For each matrix, out = scale * activation(matrix x + bias), or out += that. */
struct matmul_op {
    struct input input;
    int count;
    struct matrix matrices[MAX_MATMUL_MATRICES];
    struct devmem *outs[MAX_MATMUL_MATRICES];
    float scale;
    bool add;
    struct activation activation; /* must not be gated */
};

/* A matmul with a matrix for each head: row r * heads + h of `out` is matrix h times that row of the input. */
struct head_matmul_op {
    struct input input;   /* has no norm; its `rows` count each head's, and may be up to BATCH_MAX_ROWS * heads */
    struct matrix matrix; /* the first head's, with no bias. The others follow, each encoding_packed_bytes() later */
    int heads;
    struct strided out;
};

/* down activation(gate x, up x) */
struct mlp_weights {
    struct matrix gate, up, down; /* `gate` has no rows if the activation is not gated */
    struct activation activation;
    bool biased; /* mlp_place() leaves room for biases */
};

static inline bool mlp_is_permuted(const struct mlp_weights *mlp)
{
    return mlp->gate.encoding.permuted || mlp->up.encoding.permuted || mlp->down.encoding.permuted;
}

/* Lays out an expert from `base`, which may be NULL: gate, up and down, each followed by any bias. Returns its size. */
static inline size_t mlp_place(struct mlp_weights *mlp, struct devmem *base)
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
    struct mlp_weights mlp;
    float scale;
    struct devmem *hidden; /* scratch [rows][up.rows] */
    struct devmem *out;
};

struct choice {
    int32_t expert;
    float weight;
};

struct routing {
    int active;              /* the experts chosen for each row (top-k) */
    bool sigmoid;            /* weights are sigmoids of the scores, not a softmax over all experts */
    bool normalize;          /* the chosen weights are divided by their sum */
    int groups, topk_groups; /* only the best `topk_groups` groups, by the sum of their top two, may be chosen */
    float scale;             /* multiplies the final weights */
    float score_scale;       /* multiplies the router's scores; 0 stands for 1 */
};

/* Chooses each row's best experts, best first; a tie goes to the lower index. If the input has a norm, the normalized
 * rows are left in `normed`, which must not be `x`. */
struct route_op {
    struct input input;
    struct matrix router;
    struct routing routing;
    struct devmem *score_bias;    /* F32 [experts], or NULL; added to sigmoid weights only to rank the experts */
    struct devmem *scores;        /* scratch [rows][experts] */
    struct devmem *choices;       /* struct choice [rows][active] */
    struct devmem *expert_scales; /* F32 [experts], or NULL; multiplies each expert's final weight */
};

/* out = scale * sum of weight * expert(x), in the order of the choices, or out += that. Several calls may share
 * `results` and each run some of the experts; only the last has an `out`. On a GPU, `results` are in the order of the
 * choices, so rows computed elsewhere can be uploaded, and a call with no `table` only sums them. */
struct experts_op {
    struct input input;
    int experts, active;
    struct mlp_weights shape; /* common to all experts; its addresses are ignored */
    struct devmem *table;     /* struct devmem *[experts]: each expert's address, or NULL to skip it in this call */
    struct devmem *choices;
    float scale;
    bool add;
    struct devmem *hidden, *results; /* scratch [rows * active][up.rows], and [rows * active][down.rows] */
    struct devmem *out;
};

struct heads {
    int n_heads, n_kv_heads; /* query head h uses KV head h / (n_heads / n_kv_heads) */
    int head_dim, v_head_dim;

    /* Multi-head latent attention (MLA). There is one KV head, whose values are the last v_head_dim elements of its
     * keys, so a page holds only keys. head_dim may be up to MAX_LATENT_HEAD_DIM, but not v_head_dim. Both are
     * multiples of 8. */
    int latent;

    /* For sparse attention, or 0: the pages also hold an indexer's keys of this width, for blocks of so many positions.
     * index_block is a power of two up to PAGE_POSITIONS. */
    int index_dim, index_block;
};

/* Consecutive positions of one sequence, which are consecutive rows of the batch. An operation has at most one span of
 * each sequence. */
struct span {
    int rows, position;
    struct devmem *const *pages; /* indexed by position / PAGE_POSITIONS; pages before the window are not read */
    int length;                  /* of the whole sequence; needed only with lookahead */
};

/* A patch's position in its image. */
struct pos2d {
    int32_t row, column;
};

/* Normalizes each head of q and k, applies RoPE, stores k and v in the pages, and attends. Overwrites q and k. Without
 * q it only stores, and without k it only attends, so bidirectional attention can store a whole sequence first. */
struct attend_op {
    struct heads heads;
    struct devmem *q, *k, *v, *out; /* latent attention has no `v` */
    const struct span *spans;
    int span_count;
    struct norm q_norm, k_norm;
    const float *frequencies; /* [rotary / 2], in radians per position; element i pairs with i + rotary / 2 */
    int rotary;
    float rotary_gain;
    float scale;          /* multiplies the scores */
    int window;           /* the sliding window, which counts the query's own position; 0 for none */
    struct devmem *sinks; /* F32 [n_heads], or NULL: one extra score for each head, which has no value */
    int lookahead;        /* how many later keys a query sees: 0 is causal, INT_MAX is bidirectional */

    /* NULL, or one for each row, for 2D RoPE: the first half of the frequencies use `row`, and the rest `column`. */
    const struct pos2d *pos2d;

    /* If not 0, a query is multiplied by 1 + beta * ln(1 + floor(position / length)), as in Llama 4. */
    float temperature_beta;
    int temperature_length;

    /* NULL, or the result of a select_op on the same spans. A row with more than `top_k` whole blocks up to its own
     * position then sees only the listed blocks, and the positions after its last whole one. No window or lookahead. */
    struct devmem *selected;
    int top_k;
};

/* How many whole blocks of an indexer a query at this position can choose from. */
static inline int index_blocks(const struct heads *heads, int position)
{
    return (position + 1) / heads->index_block;
}

/* The indexer of sparse attention. It stores each row's key. The key of a whole block is the mean of its positions'
 * keys, normalized, and then rotated to the block's first position. A block's score is the sum over the heads of
 * max(q . key, 0), where q has had its norm and RoPE. Overwrites q. */
struct select_op {
    struct heads heads; /* of the attention whose pages these are */
    int index_heads, top_k;
    struct devmem *q, *k; /* [rows][index_heads][index_dim], and [rows][index_dim] */
    const struct span *spans;
    int span_count;
    struct norm q_norm, k_norm;
    const float *frequencies; /* these three are as in attend_op */
    int rotary;
    float rotary_gain;

    /* int32_t [rows][top_k]: each row's best blocks, in the order of their positions; a tie goes to the earlier block.
     * Nothing is written for a row that has no more than top_k blocks. */
    struct devmem *selected;
};

/* A Mamba-2 mixer has `heads` of `head_dim` channels. Each channel has `d_state` values, and each group of heads shares
 * the vectors B and C that write and read them. */
struct scan_shape {
    int heads, head_dim, groups, d_state;
    int d_conv; /* the width of the convolution */
};

static inline int scan_width(const struct scan_shape *shape)
{
    return shape->heads * shape->head_dim;
}

/* The channels that go through the convolution: x, B and C. */
static inline int scan_convolved(const struct scan_shape *shape)
{
    return scan_width(shape) + 2 * shape->groups * shape->d_state;
}

/* Consecutive rows that advance one sequence's state. `from` may be `to`, an earlier `to`, or NULL for zeros. */
struct segment {
    int rows;
    struct devmem *from, *to;
};

/* A causal depthwise convolution, whose taps are `dilation` positions apart. */
struct conv_shape {
    int channels, taps, dilation;
};

/* The size of a convolution's state, which is its last inputs in F32, in an order that is private to the backend. */
static inline size_t conv_bytes(const struct conv_shape *shape)
{
    return roundup((size_t)(shape->taps - 1) * shape->dilation * shape->channels * sizeof(float), 64);
}

/* x = conv(x) + bias, or the SiLU of that. It needs at least two taps, of which the last is for the row itself. */
struct conv_op {
    struct conv_shape shape;
    struct strided x;
    const struct segment *segments;
    int segment_count;
    struct devmem *kernel, *bias; /* F32 [channels][taps], and [channels] or NULL */
    bool silu;
};

/* Gated DeltaNet has a state of key_dim by value_dim for each value head. Several value heads share a key head. */
struct delta_shape {
    int key_heads, value_heads, key_dim, value_dim;
    int d_conv; /* the width of the convolution, at least 2 */
    bool tiled; /* value head h uses key head h % key_heads, as in GGUF, and not h / (value_heads / key_heads) */
};

static inline int delta_width(const struct delta_shape *shape)
{
    return shape->value_heads * shape->value_dim;
}

/* The convolution over q, k and v. */
static inline struct conv_shape delta_conv(const struct delta_shape *shape)
{
    return (struct conv_shape){ 2 * shape->key_heads * shape->key_dim + delta_width(shape), shape->d_conv, 1 };
}

enum { DELTA_STRIP = 32 };

/* The size of a state: each value head's matrix in F32, with value_dim rounded up to whole strips, and then the
 * convolution's state. The order within each is private to the backend. */
static inline size_t delta_bytes(const struct delta_shape *shape)
{
    struct conv_shape conv = delta_conv(shape);
    return sizeof(float) * shape->value_heads * shape->key_dim * roundup(shape->value_dim, DELTA_STRIP) +
           conv_bytes(&conv);
}

#define DELTA_L2_EPSILON 1e-6f

/* All that lies between Gated DeltaNet's projections. q, k and v pass the convolution and SiLU. Each head of q and k
 * is divided by sqrt(its sum of squares + DELTA_L2_EPSILON), and q by sqrt(key_dim) too. Then for each row and head:
 *
 *   S = S * exp(-exp(A_log) * softplus(a + dt_bias))
 *   S = S + k (x) sigmoid(b) * (v - S^T k)
 *   out = norm(S^T q) * silu(z), or * sigmoid(z) */
struct delta_op {
    struct delta_shape shape;
    struct devmem *qkv;     /* each row is every head's q, then k, then v; overwritten */
    struct devmem *z, *out; /* [rows][width]; z is overwritten */
    struct devmem *b, *a;   /* [rows][value_heads] */
    const struct segment *segments;
    int segment_count;
    struct devmem *kernel;          /* F32 [channels][d_conv] */
    struct devmem *A_log, *dt_bias; /* F32 [value_heads] */
    struct norm norm;               /* its gain is [value_dim] */
    bool sigmoid_gate;
};

/* All that lies between Mamba-2's two projections: the convolution, the recurrence, the gate and the grouped norm. */
struct scan_op {
    struct scan_shape shape;
    struct devmem *x;   /* each row is the gate, the convolution's input, and dt for each head; overwritten */
    struct devmem *out; /* [rows][width] */
    const struct segment *segments;
    int segment_count;
    struct devmem *kernel, *kernel_bias; /* F32 [convolved][taps], and [convolved] or NULL */
    struct devmem *A_log, *D, *dt_bias;  /* F32 [heads] */
    float dt_min, dt_max;
    struct norm norm;
};

/* tokens[i] = sample_token(row_params[i], logits[i]), or -1 if that row's logits are not all finite. The logits of rows
 * that have adjustments may be overwritten. */
struct sample_op {
    struct devmem *logits; /* [rows][vocabulary] */
    int rows, vocabulary;
    const struct sample_params *row_params; /* each has at most SAMPLE_MAX_ADJUSTS adjustments */
    struct devmem *tokens;                  /* int32_t [rows] */
};

/* Why a backend could not be opened or started. */
struct backend_error {
    bool no_device;  /* the machine has no such device, which is not worth a warning */
    bool may_appear; /* a driver or a card may come later, so opening it again may succeed */
    bool no_memory;  /* the device was too full, so a later try may succeed */
    char text[256];  /* the reason and the remedy, for the user */
};

/* In bytes. */
struct backend_memory {
    uint64_t total;       /* the device's memory */
    uint64_t free;        /* what no program is using; equal to `total` while the backend is stopped */
    uint64_t own, pinned; /* what the backend keeps for itself on the device, and in pinned RAM */
    uint64_t driver;      /* what the driver took of the device for this process as it started; 0 if that is unknown */
    bool integrated;      /* the device's memory is the machine's RAM, and `free` leaves out the page cache */
};

struct backend {
    const char *device;  /* "cpu", "cuda:0" */
    const char *kernels; /* "avx512", "NVIDIA H100 (sm_90)" */
    int threads;
    uint64_t slice_macs; /* multiply-adds that take about 30 ms; work that can be divided is cut to this size */

    void (*close)(struct backend *backend);

    /* Returns memory aligned to 64 bytes, or NULL. Released memory goes back to the system. */
    struct devmem *(*allocate)(struct backend *backend, size_t size);
    void (*release)(struct backend *backend, struct devmem *memory, size_t size);
    void (*upload)(struct backend *backend, struct devmem *to, const void *from, size_t size);
    void (*download)(struct backend *backend, void *to, struct devmem *from, size_t size);
    void (*copy)(struct backend *backend, struct devmem *to, struct devmem *from, size_t size);

    /* The sizes of a KV page and of a scan's state, whose layouts are private to the backend. */
    size_t (*page_bytes)(const struct backend *backend, const struct heads *heads);
    size_t (*scan_bytes)(const struct backend *backend, const struct scan_shape *shape);

    void (*embed)(struct backend *backend, const struct embed_op *op);
    void (*gather)(struct backend *backend, const struct gather_op *op);
    void (*normalize)(struct backend *backend, const struct normalize_op *op);
    void (*elementwise)(struct backend *backend, const struct elementwise_op *op);
    void (*dot)(struct backend *backend, const struct dot_op *op);
    void (*matmul)(struct backend *backend, const struct matmul_op *op);
    void (*head_matmul)(struct backend *backend, const struct head_matmul_op *op);
    void (*select)(struct backend *backend, const struct select_op *op);
    void (*attend)(struct backend *backend, const struct attend_op *op);
    void (*conv)(struct backend *backend, const struct conv_op *op);
    void (*scan)(struct backend *backend, const struct scan_op *op);
    void (*delta)(struct backend *backend, const struct delta_op *op);
    void (*mlp)(struct backend *backend, const struct mlp_op *op);
    void (*route)(struct backend *backend, const struct route_op *op);
    void (*experts)(struct backend *backend, const struct experts_op *op);

    /* Unlike upload(), this may overtake queued operations, and is complete when it returns. */
    void (*upload_weights)(struct backend *backend, struct devmem *to, const void *from, size_t size);

    /* The rest are NULL for a host backend, which runs each operation at once and in the host's memory. */

    /* These block. Until it is started, a backend answers only page_bytes(), scan_bytes() and memory(). All its memory
     * must be released before it is stopped, and it may then be started again. */
    bool (*start)(struct backend *backend, struct backend_error *error);
    void (*stop)(struct backend *backend);
    struct backend_memory (*memory)(struct backend *backend);

    void (*sample)(struct backend *backend, const struct sample_op *op);

    /* The reverse of upload_weights(), on the same terms. */
    void (*download_weights)(struct backend *backend, void *to, struct devmem *from, size_t size);

    /* Both start the queued operations, and finish() also waits for them. */
    void (*submit)(struct backend *backend);
    void (*finish)(struct backend *backend);

    /* Starts them too, and keeps every later copy of weights from overtaking them, without waiting for them. */
    void (*fence)(struct backend *backend);

    /* NULL, or why the device has failed for good. After that, operations do nothing and downloads give zeros. */
    const char *(*fault)(struct backend *backend);

    const char *driver; /* the driver's version, for the user */
    size_t granule;     /* large allocations are rounded up to this many bytes; 0 if the rounding is negligible */
};

static inline bool backend_is_host(const struct backend *backend)
{
    return !backend->download_weights;
}
