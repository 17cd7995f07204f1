/* attention.h: the attention kernels.
 *
 * A page holds, for each KV head, 64 keys and then 64 values. Each is F16, padded with zeros to whole chunks. Latent
 * attention has no values. An indexer's keys follow the KV heads, as select.h says. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

/* Blocks: x for tiles and their splits, y for KV heads and their slices, z for spans. */
struct attend_kernel {
    struct kernel kernel;
    int tile_queries, head_dim, v_head_dim; /* the most that a block takes */
    int split_pages;                        /* the fewest that are worth a block */
    unsigned shared;
};

BEGIN_ARGUMENTS

enum { CHUNK_HALVES = 8 }; /* the 16 bytes of one asynchronous copy */

/* All in F16 elements. */
struct page_layout {
    int key_pitch, value_pitch;
    int values_at, head_pitch;
};

/* Where one row's keys and values are stored. */
struct kv_store_row {
    uint16_t *page;
    int slot;           /* in the page */
    float temperature;  /* multiplies the row's queries */
    struct pos2d pos2d; /* for RoPE; in a text, both coordinates are the position */
};

/* Applies the norms and RoPE. Keys and values go to their pages, and each query is rewritten in place as F16. A warp
 * takes one head: the queries', then the keys', then the values'. Blocks: x for heads, y for rows. `heads` has a count
 * of 0 for queries or keys that are not given, and `v` is NULL if there are no values. */
struct kv_store_arguments {
    float *q;
    const float *k, *v;
    const struct kv_store_row *rows;
    const float *q_gain, *k_gain, *frequencies;
    struct heads heads;
    struct page_layout layout;
    float q_epsilon, k_epsilon, rotary_gain;
    int pairs, unused;
};

enum { KV_STORE_WARPS = 8, KV_STORE_SHARED_BYTES = (KV_STORE_WARPS + 1) * MAX_LATENT_HEAD_DIM * sizeof(float) };

extern const struct kernel rope_kv_store_kernel;

/* For each KV head, a span's queries are numbered by row and then by head, and cut into tiles. A row of
 * sparse attention is a span by itself, whose positions count only the keys that it sees. */
struct attend_span {
    const uint16_t *const *pages; /* from `first_page` on */
    const int32_t *selected;      /* the blocks that a sparse row sees, or NULL */
    int top_k, unfinished;        /* how many are listed, and the block that the row sees after those */
    int first_page, position;
    int first_row; /* in the batch */
    int queries;
    int first_part; /* the number of queries in the launch's earlier spans */
    int end;        /* one past the last position that the span sees */
};

/* A tile's pages are split among blocks, at least `split_pages` each. If that makes several, each block writes a part
 * for each query: its highest score and its total weight (PART_HEAD floats), then its weighted sum of values. */
enum { PART_HEAD = 2 };

/* Longer than any sequence, but small enough to add to a position without overflow. */
enum { MAX_LOOKAHEAD = 1 << 29 };

struct attend_arguments {
    const uint32_t *q;
    float *out;
    float *parts; /* [queries of all spans][n_kv_heads][splits][PART_HEAD + v_head_dim] */
    const struct attend_span *spans;
    const float *sinks;
    struct heads heads;
    struct page_layout layout;
    int group; /* query heads for each KV head */
    int tile_queries, splits;
    int slices;    /* how many slices the values are cut into, if they are longer than the kernel's */
    int window;    /* never 0 */
    int lookahead; /* up to MAX_LOOKAHEAD */
    float scale;   /* includes log2(e), because the kernels use exp2f() */
    int split_pages, unused;

    /* For attend_fused_kernels. */
    struct kv_store_arguments store;
    int *counters;
};

/* attend_kernels is indexed by head size, and then by whether there are many queries. */
enum { ATTEND_SIZES = 5, FEW_QUERIES = 16, MANY_QUERIES = 64 };
extern const struct attend_kernel attend_kernels[ATTEND_SIZES][2];

/* These decode in one launch, for spans of one row. Each block applies RoPE to its own queries, the block with the last
 * page stores the new key and value, and the last block to end merges. That pays only if a KV head has few queries, and
 * if one block's threads can merge them all, MERGED_AT_ONCE elements each. */
enum { FUSED_SIZES = 2, FUSED_QUERIES = 8, MERGED_AT_ONCE = 4 };
extern const struct attend_kernel attend_fused_kernels[FUSED_SIZES];

/* The kernels for longer heads, indexed likewise, and for latent attention. Only these take sparse rows. */
enum { WIDE_SIZES = 2 };
extern const struct attend_kernel attend_wide_kernels[WIDE_SIZES][2], attend_latent_kernel;

/* Merges the parts, with a thread for each output element. Blocks: x for elements, y for KV heads, z for spans. */
extern const struct kernel attend_merge;

END_ARGUMENTS
