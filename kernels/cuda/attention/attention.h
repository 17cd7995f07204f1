/* attention.h: attention's kernels.
 *
 * A page holds, for each key head, 64 keys and then 64 values. Each is F16, padded with zeros to whole chunks. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

BEGIN_ARGUMENTS

enum { CHUNK_HALVES = 8 }; /* the 16 bytes of one asynchronous copy */

/* In halves. */
struct page_layout {
    int key_pitch, value_pitch;
    int values_at, head_pitch;
};

/* Where a row of the batch belongs. */
struct kv_store_row {
    uint16_t *page;
    int64_t slot;       /* in the page */
    struct pos2d pos2d; /* by which it is rotated; in a text both are its position */
};

/* Normalises and rotates. Keys and values go to their pages, and each query becomes F16 at the start of its own place.
 * A warp takes a head, of the queries, keys and values in turn. Blocks: x for those, y for rows. `heads` counts none of
 * a kind that is not given. */
struct kv_store_arguments {
    float *q;
    const float *k, *v;
    const struct kv_store_row *rows;
    const float *q_gain, *k_gain, *frequencies;
    struct heads heads;
    struct page_layout layout;
    float q_epsilon, k_epsilon, rotary_gain;
    int pairs;
};

enum { KV_STORE_WARPS = 8, KV_STORE_SHARED_BYTES = (KV_STORE_WARPS + 1) * MAX_HEAD_DIM * sizeof(float) };

extern const struct kernel rope_kv_store_kernel;

/* For one key head, a span's queries are numbered by row and then by head, and cut into tiles. */
struct attend_span {
    const uint16_t *const *pages; /* from `first_page` on */
    int first_page, position;
    int first_row; /* in the batch */
    int queries;
    int first_part; /* the queries of the launch's earlier spans */
    int end;        /* of the positions that it sees */
};

/* The pages that a tile sees are split among blocks, as many as get SPLIT_PAGES each. If that is more than one, each
 * leaves a part for each query: its highest score, the total of its weights, and the weighted sum of its values. */
enum { SPLIT_PAGES = 4, PART_HEAD = 2 };

/* More than any sequence has, and little enough to be added to a position. */
enum { MAX_LOOKAHEAD = 1 << 29 };

struct attend_arguments {
    const uint32_t *q;
    float *out;
    float *parts; /* [queries of all spans][key heads][splits][PART_HEAD + v_head_dim] */
    const struct attend_span *spans;
    const float *sinks;
    struct heads heads;
    struct page_layout layout;
    int group; /* query heads for each key head */
    int tile_queries, splits;
    int slices;    /* into which values are cut, if they are longer than the kernel's */
    int window;    /* never 0 */
    int lookahead; /* up to MAX_LOOKAHEAD */
    float scale;   /* which makes scores powers of two */
    int unused;
};

/* Blocks: x for tiles and their splits, y for key heads and their slices, z for spans. */
struct attend_kernel {
    struct kernel kernel;
    int tile_queries, head_dim, v_head_dim; /* the most that a block takes */
    unsigned shared;
};

/* By the size of their keys, and then for few queries and for many. */
enum { ATTEND_SIZES = 6, FEW_QUERIES = 16, MANY_QUERIES = 64 };
extern const struct attend_kernel attend_kernels[ATTEND_SIZES][2];

/* Joins parts, with a thread for each number of the output. Blocks: x for those, y for key heads, z for spans. */
extern const struct kernel attend_merge;

END_ARGUMENTS
