/* flash.cuh: one warp's steps of attention with an online softmax, for flash.cu and flash_wide.cu. The warp has 16
 * queries, as the rows of its matmuls. In a tiling T, it takes WARP_KEYS keys at a time, and V elements of each value.
 */
#pragma once

#include "kernels/cuda/attention/attention.cuh"

static constexpr int WARP_QUERIES = 16;

/* A block's work. */
struct tile {
    attend_span span;
    key_range seen;
    int first_query, kv_head, first_value, split;
};

/* Returns whether this block has any work. It takes so many queries, and so many elements of each value. */
DEVICE bool find_tile(const attend_arguments &a, int queries, int values, tile &work)
{
    work.span = a.spans[blockIdx.z];
    work.first_query = (gridDim.x - 1 - blockIdx.x) / a.splits * queries; /* the longest go first */
    work.split = blockIdx.x % a.splits;
    work.kv_head = blockIdx.y / a.slices;
    work.first_value = blockIdx.y % a.slices * values;
    if (work.first_query >= work.span.queries)
        return false;
    work.seen = visible_keys(a, work.span, work.first_query);
    return work.split < work.seen.splits;
}

/* Starts to read the block's first pages into L2, which is safe even while an earlier launch is writing to them. */
DEVICE void prefetch_pages(const attend_arguments &a, const tile &work)
{
    constexpr int MOST = 8;
    int page = work.seen.first_page + work.split * work.seen.split_pages + (int)threadIdx.x;
    if (a.tile_queries < MANY_QUERIES && !work.span.selected && (int)threadIdx.x < MIN(work.seen.split_pages, MOST) &&
        page < work.seen.end_page)
        prefetch_l2(work.span.pages[page - work.span.first_page] + work.kv_head * a.layout.head_pitch,
                    a.layout.head_pitch * sizeof(uint16_t));
}

/* A lane's share of the softmax of two queries, 8 apart. Totals are summed across lanes only at the end. */
template <class T> struct softmax {
    float peaks[2], totals[2], sums[T::V / 8][4];
};

/* `query` is the first of the lane's two queries, and `from` is the element to start at. words_of(query) is the address
 * of a query in F16. */
template <int STEPS, class Address>
DEVICE void load_queries(const attend_arguments &a, const tile &work, int query, int from, uint32_t (&q)[STEPS][4],
                         Address words_of)
{
#pragma unroll
    for (int half = 0; half < 2; half++, query += 8) {
        bool is_real = query < work.span.queries;
        const uint32_t *words = words_of(is_real ? query : 0);
#pragma unroll
        for (int i = 0; i < 2 * STEPS; i++) {
            int word = from / 2 + 4 * i + threadIdx.x % 4;
            q[i / 2][i % 2 * 2 + half] = is_real && 2 * word < a.heads.head_dim ? words[word] : 0;
        }
    }
}

/* The same, from where rope_kv_store has left them. */
template <int STEPS>
DEVICE void load_queries(const attend_arguments &a, const tile &work, int query, int from, uint32_t (&q)[STEPS][4])
{
    load_queries(a, work, query, from, q,
                 [&](int own) { return a.q + head_index(a, work.span, work.kv_head, own) * a.heads.head_dim; });
}

/* `scores` must start as zeros. key_at(key, element) is an address in shared memory. */
template <int STEPS, int EIGHTS, class Address>
DEVICE void score(const attend_arguments &a, const uint32_t (&q)[STEPS][4], float (&scores)[EIGHTS][4], Address key_at)
{
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
        for (int i = 0; i < EIGHTS / 2; i++) {
            uint32_t b[4];
            load_matrices(b, key_at(16 * i + lane / 16 * 8 + lane % 8, 16 * step + lane / 8 % 2 * 8));
            mma_f16(scores[2 * i], q[step], b[0], b[1]);
            mma_f16(scores[2 * i + 1], q[step], b[2], b[3]);
        }
    }
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++)
        scores[i / 4][i % 4] *= a.scale;
}

/* Masks the keys that are beyond each query's lookahead or before its window, and those from `end` on. */
template <int EIGHTS>
DEVICE void mask(const attend_arguments &a, float (&scores)[EIGHTS][4], const int (&positions)[2], int first_key,
                 int end)
{
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++) {
        int key = first_key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if ((unsigned)(positions[i / 2 % 2] + a.lookahead - key) >= (unsigned)a.window + a.lookahead || key >= end)
            scores[i / 4][i % 4] = -INFINITY;
    }
}

/* Turns scores into weights, and rescales the sums so far to the new peak. */
template <class T> DEVICE void update_softmax(softmax<T> &state, float (&scores)[T::WARP_KEYS / 8][4])
{
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float peak = state.peaks[half];
#pragma unroll
        for (int i = 0; i < T::WARP_KEYS / 4; i++)
            peak = fmaxf(peak, scores[i / 2][2 * half + i % 2]);
        peak = warp_max<4>(peak);

        float rescale = exp2f(state.peaks[half] - peak);
        state.peaks[half] = peak;
        state.totals[half] *= rescale;
#pragma unroll
        for (int i = 0; i < T::V / 4; i++)
            state.sums[i / 2][2 * half + i % 2] *= rescale;
#pragma unroll
        for (int i = 0; i < T::WARP_KEYS / 4; i++) {
            float &weight = scores[i / 2][2 * half + i % 2];
            weight = exp2f(weight - peak);
            state.totals[half] += weight;
        }
    }
}

/* value_at(key, element) is an address in shared memory. */
template <class T, class Address>
DEVICE void add_values(softmax<T> &state, const float (&weights)[T::WARP_KEYS / 8][4], Address value_at)
{
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int step = 0; step < T::WARP_KEYS / 16; step++) {
        const float(&early)[4] = weights[2 * step], (&late)[4] = weights[2 * step + 1];
        const uint32_t packed[4] = { pack_f16(early[0], early[1]), pack_f16(early[2], early[3]),
                                     pack_f16(late[0], late[1]), pack_f16(late[2], late[3]) };
#pragma unroll
        for (int i = 0; i < T::V / 16; i++) {
            uint32_t b[4];
            load_matrices_transposed(b, value_at(16 * step + lane % 16, 16 * i + lane / 16 * 8));
            mma_f16(state.sums[2 * i], packed, b[0], b[1]);
            mma_f16(state.sums[2 * i + 1], packed, b[2], b[3]);
        }
    }
}
