/* Attention with heads too long for one warp's registers, latent attention, and sparse attention.
 *
 * Several warps have the same 16 queries, and each takes a share of every key's and every value's elements. They add
 * up their scores through shared memory, so that each then has the same softmax. A thread copies just one position of
 * each stage, and positions therefore need not be consecutive. */
#include "kernels/cuda/attention/flash.cuh"

template <int TILE_QUERIES, int WARP_SHARES, int HEAD_DIM, int V_HEAD_DIM, int STAGE_KEYS, bool IS_LATENT>
struct wide_tiling {
    static constexpr int QUERIES = TILE_QUERIES, SHARES = WARP_SHARES, WARP_KEYS = STAGE_KEYS;
    static constexpr int K = HEAD_DIM / SHARES, V = V_HEAD_DIM / SHARES; /* a warp's elements */
    static constexpr int WARPS = QUERIES / WARP_QUERIES * SHARES, THREADS = WARPS * WARP;
    static constexpr int COPIERS = THREADS / WARP_KEYS; /* the threads that copy one position */
    static constexpr bool LATENT = IS_LATENT;

    /* A row is a key and then any value. An odd number of chunks puts any eight rows in different banks. */
    static constexpr int VALUES_AT = HEAD_DIM, ROW = HEAD_DIM + (LATENT ? 0 : V_HEAD_DIM);

    struct shared {
        uint16_t stages[2][WARP_KEYS][ROW + CHUNK_HALVES];
        float4 scores[WARPS][WARP_KEYS / 8][WARP];
    };
    static_assert(sizeof(shared) <= MAX_SHARED_BYTES, "it must fit");
};

/* Where a key is stored. A NULL page stands for one that the tile does not see. */
struct source {
    const uint16_t *page;
    int slot;
};

/* The position in the sequence of a key that the block is to take, or -1 if it is not. */
DEVICE int position_of(const attend_arguments &a, const tile &work, int key, int end)
{
    if (key < work.seen.first || key >= end)
        return -1;
    if (!work.span.selected)
        return key;
    int shift = __ffs(a.heads.index_block) - 1, rank = key >> shift;
    int block = rank < work.span.top_k ? work.span.selected[rank] : work.span.unfinished;
    return block << shift | (key & (a.heads.index_block - 1));
}

DEVICE source source_of(const tile &work, int position)
{
    if (position < 0)
        return {};
    return { work.span.pages[position / PAGE_POSITIONS - work.span.first_page], position % PAGE_POSITIONS };
}

/* Copies `size` halves, and fills the rest of the shares that they reach with zeros. `from` must be a valid address. */
template <class T, int SHARE> DEVICE void copy_row(uint16_t *to, const uint16_t *from, int size, bool is_seen)
{
    int end = roundup(size, SHARE);
#pragma unroll
    for (int first = 0; first < SHARE * T::SHARES; first += T::COPIERS * CHUNK_HALVES) {
        int at = first + threadIdx.x % T::COPIERS * CHUNK_HALVES;
        if (at < end)
            copy_async(to + at, from + (at < size ? at : 0), is_seen && at < size);
    }
}

template <class T> DEVICE void fetch_row(const attend_arguments &a, const tile &work, uint16_t *row, source from)
{
    const page_layout &layout = a.layout;
    const uint16_t *head = (from.page ? from.page : work.span.pages[0]) + work.kv_head * layout.head_pitch;
    copy_row<T, T::K>(row, head + from.slot * layout.key_pitch, layout.key_pitch, from.page);
    if (!T::LATENT)
        copy_row<T, T::V>(row + T::VALUES_AT,
                          head + layout.values_at + from.slot * layout.value_pitch + work.first_value,
                          layout.value_pitch - work.first_value, from.page);
    copies_commit();
}

/* Sums the scores of the warps that have the same queries, in the same order for each. All threads must call it. */
template <class T> DEVICE void add_shares(typename T::shared &shared, float (&scores)[T::WARP_KEYS / 8][4])
{
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < T::WARP_KEYS / 8; i++)
        shared.scores[warp][i][lane] = make_float4(scores[i][0], scores[i][1], scores[i][2], scores[i][3]);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < T::WARP_KEYS / 8; i++) {
        scores[i][0] = scores[i][1] = scores[i][2] = scores[i][3] = 0;
#pragma unroll
        for (int share = 0; share < T::SHARES; share++) {
            float4 part = shared.scores[warp - warp % T::SHARES + share][i][lane];
            scores[i][0] += part.x;
            scores[i][1] += part.y;
            scores[i][2] += part.z;
            scores[i][3] += part.w;
        }
    }
}

/* `query` is the first of the lane's two. While one stage is computed the next is copied, the page of the one after
 * that is looked up, and so is the position of a fourth, so that no load waits for another. */
template <class T> DEVICE void walk_keys(const attend_arguments &a, const tile &work, int query, softmax<T> &state)
{
    constexpr int KEYS = T::WARP_KEYS;
    typename T::shared &shared = *(typename T::shared *)shared_memory();
    const key_range &seen = work.seen;
    int first = (seen.first_page + work.split * seen.split_pages) * PAGE_POSITIONS;
    int end = MIN(first + seen.split_pages * PAGE_POSITIONS, seen.end);
    first = MAX(first, seen.first / KEYS * KEYS);

    int row = threadIdx.x / T::COPIERS, share = threadIdx.x / WARP % T::SHARES;
    source now = source_of(work, position_of(a, work, first + row, end));
    source next = source_of(work, position_of(a, work, first + KEYS + row, end));
    int position = position_of(a, work, first + 2 * KEYS + row, end);
    fetch_row<T>(a, work, shared.stages[0][row], now);
    uint32_t q[T::K / 16][4];
    load_queries(a, work, query, share * T::K, q);

    const int positions[2] = { work.span.position + query / a.group, work.span.position + (query + 8) / a.group };
    int own_values = work.first_value + share * T::V;
    int values_at = T::LATENT ? a.heads.head_dim - a.heads.v_head_dim + own_values : T::VALUES_AT + share * T::V;
    bool has_queries = query - query % WARP_QUERIES < work.span.queries;
    for (int key = first, stage = 0; key < end; key += KEYS, stage ^= 1) {
        copies_wait<0>();
        __syncthreads();
        if (key + KEYS < end)
            fetch_row<T>(a, work, shared.stages[stage ^ 1][row], next);
        next = source_of(work, position);
        position = position_of(a, work, key + 3 * KEYS + row, end);

        float scores[KEYS / 8][4] = {};
        if (has_queries && share * T::K < a.heads.head_dim)
            score(a, q, scores, [&](int index, int at) { return &shared.stages[stage][index][share * T::K + at]; });
        add_shares<T>(shared, scores);
        if (!has_queries || own_values >= a.heads.v_head_dim)
            continue;
        if (key < seen.common_first || key + KEYS > seen.common_end)
            mask(a, scores, positions, key, seen.end);
        update_softmax(state, scores);
        add_values(
            state, scores,
            [&](int index,
                int at) { /* sums past the value's end are never written */
                          return &shared.stages[stage][index][T::LATENT ? MIN(values_at + at, T::ROW) : values_at + at];
            });
    }
}

/* Writes the warp's share of the outputs of a lane's two queries, or of this block's parts of them. */
template <class T>
DEVICE void write_share(const attend_arguments &a, const tile &work, int query, const softmax<T> &state)
{
    int first = work.first_value + threadIdx.x / WARP % T::SHARES * T::V + threadIdx.x % 4 * 2;
    bool is_whole = work.seen.splits == 1;
#pragma unroll
    for (int half = 0; half < 2; half++, query += 8) {
        part whole = { state.peaks[half], warp_sum<4>(state.totals[half]), 0 };
        if (query >= work.span.queries)
            continue;
        float *to = is_whole ? a.out + head_index(a, work.span, work.kv_head, query) * a.heads.v_head_dim
                             : part_at(a, work.span, work.kv_head, query, work.split) + PART_HEAD;
        float normalizer = is_whole ? normalizer_of(whole, sink_of(a, work.kv_head, query)) : 1;
        if (!is_whole && first == 0) {
            to[-2] = whole.peak;
            to[-1] = whole.total;
        }
#pragma unroll
        for (int i = 0; i < T::V / 4; i++) {
            int at = first + i / 2 * 8 + i % 2;
            if (at < a.heads.v_head_dim)
                to[at] = state.sums[i / 2][2 * half + i % 2] * normalizer;
        }
    }
}

template <class T> static __global__ void __launch_bounds__(T::THREADS, 1) attend_wide(attend_arguments a)
{
    allow_next_launch();
    tile work;
    if (!find_tile(a, T::QUERIES, T::V * T::SHARES, work)) {
        await_earlier_launches();
        return;
    }
    prefetch_pages(a, work);
    await_earlier_launches();
    int query = work.first_query + threadIdx.x / WARP / T::SHARES * WARP_QUERIES + threadIdx.x % WARP / 4;
    softmax<T> state = { { NO_PEAK, NO_PEAK }, {}, {} };
    walk_keys(a, work, query, state);
    write_share(a, work, query, state);
}

static constexpr int SPLIT_PAGES = 2;

template <int QUERIES, int SHARES, int K, int V, int KEYS, bool LATENT = false>
static attend_kernel variant(const char *name)
{
    using T = wide_tiling<QUERIES, SHARES, K, V, KEYS, LATENT>;
    return {
        { name, KERNEL_ENTRY(attend_wide<T>), T::THREADS }, QUERIES, K, V, SPLIT_PAGES, sizeof(typename T::shared)
    };
}

const struct attend_kernel attend_wide_kernels[WIDE_SIZES][2] = {
    { variant<FEW_QUERIES, 4, 256, 256, 32>("attend_few_256"),
      variant<MANY_QUERIES, 2, 256, 256, 32>("attend_many_256") },
    { variant<32, 4, 512, 512, 16>("attend_512"), variant<32, 4, 512, 512, 16>("attend_512") },
};

const struct attend_kernel attend_latent_kernel = variant<32, 4, MAX_LATENT_HEAD_DIM, 512, 32, true>("attend_latent");
