/* Attention of a tile of queries to a run of pages, with an online softmax (Dao, "FlashAttention-2").
 *
 * A warp has 16 queries, as the rows of its matmuls. With many queries, each warp has its own and takes whole pages.
 * With few, all warps have the same queries, and each takes a quarter of every page. */
#include "kernels/cuda/attention/flash.cuh"
#include "kernels/cuda/attention/kv_store.cuh"

static constexpr int WARPS = 4, THREADS = WARPS * WARP;

template <int TILE_QUERIES, int HEAD_DIM, int V_HEAD_DIM, int PAGES_IN_FLIGHT, bool IS_FUSED> struct tiling {
    static constexpr bool FUSED = IS_FUSED;
    static constexpr int QUERIES = TILE_QUERIES, K = HEAD_DIM, V = V_HEAD_DIM, STAGES = PAGES_IN_FLIGHT;
    static constexpr int KEY_SPLITS = WARPS * WARP_QUERIES / QUERIES; /* warps that have the same queries */
    static constexpr int WARP_KEYS = PAGE_POSITIONS / KEY_SPLITS;

    /* An odd number of chunks in a row puts any eight rows in different banks. */
    struct stage {
        uint16_t keys[PAGE_POSITIONS][K + CHUNK_HALVES], values[PAGE_POSITIONS][V + CHUNK_HALVES];
    };

    /* The results reuse the stages' shared memory at the end. */
    struct results {
        float sums[KEY_SPLITS][QUERIES][V + 8], peaks[KEY_SPLITS][QUERIES], totals[KEY_SPLITS][QUERIES];
    };

    /* A fused kernel has this after the stages. */
    struct new_row {
        float2 rotations[K / 2];
        float heads[WARPS][K];
        uint32_t queries[FUSED_QUERIES][K / 2];
    };

    static constexpr unsigned SHARED = STAGES * sizeof(stage) + (FUSED ? sizeof(new_row) : 0);
    static_assert(sizeof(results) <= STAGES * sizeof(stage) && SHARED <= MAX_SHARED_BYTES, "it must fit");
};

/* Copies `size` halves of each position of a page. The padding, and positions that the tile does not see, which may
 * hold garbage, are filled with zeros. */
template <int PITCH>
DEVICE void copy_rows(uint16_t (*to)[PITCH], const uint16_t *from, int from_pitch, int size, const key_range &seen,
                      int page)
{
    constexpr int CHUNKS = PITCH / CHUNK_HALVES - 1, ACROSS = MIN(CHUNKS & -CHUNKS, 8), DOWN = THREADS / ACROSS;
#pragma unroll 1 /* or every address is kept in registers from page to page */
    for (int row = threadIdx.x / ACROSS; row < PAGE_POSITIONS; row += DOWN) {
        int position = page * PAGE_POSITIONS + row;
        bool is_seen = position >= seen.first && position < seen.end;
#pragma unroll
        for (int j = 0; j < CHUNKS / ACROSS; j++) {
            int at = (j * ACROSS + threadIdx.x % ACROSS) * CHUNK_HALVES;
            copy_async(&to[row][at], from + row * from_pitch + (at < size ? at : 0), is_seen && at < size);
        }
    }
}

/* Commits a group of copies even if there is no page, so that copies_wait() can count groups. */
template <class Stage>
DEVICE void fetch_page(const attend_arguments &a, const tile &work, Stage &stage, const uint16_t *address, int page)
{
    if (address) {
        const page_layout &layout = a.layout;
        const uint16_t *head = address + work.kv_head * layout.head_pitch;
        copy_rows(stage.keys, head, layout.key_pitch, layout.key_pitch, work.seen, page);
        copy_rows(stage.values, head + layout.values_at + work.first_value, layout.value_pitch,
                  layout.value_pitch - work.first_value, work.seen, page);
    }
    copies_commit();
}

template <class T> DEVICE typename T::new_row &new_row_of()
{
    return *(typename T::new_row *)(shared_memory() + T::STAGES * sizeof(typename T::stage));
}

/* Only the last split reads the page of the new row, so it stores the row's key and value, with a warp for each. */
template <class T> DEVICE void store_new_row(const attend_arguments &a, const tile &work, kv_store_row row)
{
    if (work.split != work.seen.splits - 1)
        return;
    int warp = threadIdx.x / WARP, head = a.heads.n_heads + warp * a.heads.n_kv_heads + work.kv_head;
    run_job<T::K>(job_for(a.store, row, work.span.first_row, head), new_row_of<T>().heads[warp],
                  new_row_of<T>().rotations);
    __threadfence();
    __syncthreads();
}

/* Every split reads the same queries, so each keeps its rotated copy in shared memory. */
template <class T> DEVICE void rotate_queries(const attend_arguments &a, const tile &work, kv_store_row row)
{
    typename T::new_row &own = new_row_of<T>();
    for (int warp = threadIdx.x / WARP, query = warp; query < a.group; query += WARPS) {
        head_job job = job_for(a.store, row, work.span.first_row, work.kv_head * a.group + query);
        job.to = own.queries[query];
        run_job<T::K>(job, own.heads[warp], own.rotations);
    }
    __syncthreads();
}

/* `query` counts within the tile, and `key_split` says which of each page's keys are this warp's. */
template <class T>
DEVICE void walk_pages(const attend_arguments &a, const tile &work, int query, int key_split, softmax<T> &state)
{
    typename T::stage *stages = (typename T::stage *)shared_memory();
    const key_range &seen = work.seen;
    int first = seen.first_page + work.split * seen.split_pages, count = MIN(seen.split_pages, seen.end_page - first);
    const uint16_t *const *pages = work.span.pages + (first - work.span.first_page), *addresses[T::STAGES];
#pragma unroll
    for (int i = 0; i < T::STAGES; i++)
        addresses[i] = i < count ? pages[i] : nullptr;
    kv_store_row row = {};
    if constexpr (T::FUSED)
        prepare_row(a.store, row = a.store.rows[work.span.first_row], new_row_of<T>().rotations);
    await_earlier_launches();
    uint32_t q[T::K / 16][4];
    query += work.first_query;
    if constexpr (T::FUSED)
        store_new_row<T>(a, work, row);
    else
        load_queries(a, work, query, 0, q);
#pragma unroll
    for (int i = 0; i < T::STAGES; i++)
        fetch_page(a, work, stages[i], addresses[i], first + i);
    if constexpr (T::FUSED) {
        rotate_queries<T>(a, work, row);
        load_queries(a, work, query, 0, q, [](int own) { return new_row_of<T>().queries[own]; });
    }

    const int positions[2] = { work.span.position + query / a.group, work.span.position + (query + 8) / a.group };
    int own = key_split * T::WARP_KEYS;
    bool has_queries = query - query % WARP_QUERIES < work.span.queries;
    for (int i = 0; i < count; i++) {
        typename T::stage &stage = stages[i % T::STAGES];
        const uint16_t *next = i + T::STAGES < count ? pages[i + T::STAGES] : nullptr;
        int first_key = (first + i) * PAGE_POSITIONS + own, last_key = first_key + T::WARP_KEYS - 1;
        copies_wait<T::STAGES - 1>();
        __syncthreads();
        if (has_queries && first_key < seen.end && last_key >= seen.first) {
            float scores[T::WARP_KEYS / 8][4] = {};
            score(a, q, scores, [&](int key, int at) { return &stage.keys[own + key][at]; });
            if (first_key < seen.common_first || last_key >= seen.common_end)
                mask(a, scores, positions, first_key, seen.end);
            update_softmax(state, scores);
            add_values(state, scores, [&](int key, int at) { return &stage.values[own + key][at]; });
        }
        __syncthreads();
        fetch_page(a, work, stage, next, first + i + T::STAGES);
    }
}

template <class T> DEVICE void write_results(const softmax<T> &state, int query, int key_split)
{
    typename T::results &results = *(typename T::results *)shared_memory();
#pragma unroll
    for (int half = 0; half < 2; half++, query += 8) {
        float total = warp_sum<4>(state.totals[half]);
        if (threadIdx.x % 4 == 0) {
            results.peaks[key_split][query] = state.peaks[half];
            results.totals[key_split][query] = total;
        }
#pragma unroll
        for (int i = 0; i < T::V / 8; i++)
            *(float2 *)&results.sums[key_split][query][8 * i + threadIdx.x % 4 * 2] =
                make_float2(state.sums[i][2 * half], state.sums[i][2 * half + 1]);
    }
}

/* Eight threads write each query, 32 bytes at a time. */
static constexpr int WRITERS = 8;

/* Joins the warps' results for one query, and writes the output or this block's part. */
template <class T> DEVICE void write_query(const attend_arguments &a, const tile &work, int index, float sink)
{
    const typename T::results &results = *(typename T::results *)shared_memory();
    int query = work.first_query + index;
    bool is_whole = work.seen.splits == 1;
    float *to = is_whole ? a.out + head_index(a, work.span, work.kv_head, query) * a.heads.v_head_dim
                         : part_at(a, work.span, work.kv_head, query, work.split) + PART_HEAD;
    part parts[T::KEY_SPLITS];
#pragma unroll
    for (int i = 0; i < T::KEY_SPLITS; i++)
        parts[i] = { results.peaks[i][index], results.totals[i][index], 0 };
    part whole = join(parts);
    float normalizer = is_whole ? normalizer_of(whole, sink) : 1;
    if (!is_whole && work.first_value == 0 && threadIdx.x % WRITERS == 0) {
        to[-2] = whole.peak;
        to[-1] = whole.total;
    }

#pragma unroll
    for (int run = 0; run < T::V / WRITERS; run++) {
        int at = run * WRITERS + threadIdx.x % WRITERS;
#pragma unroll
        for (int i = 0; i < T::KEY_SPLITS; i++)
            parts[i].sum = results.sums[i][index][at];
        float sum = join(parts).sum;
        if (work.first_value + at < a.heads.v_head_dim)
            to[work.first_value + at] = sum * normalizer;
    }
}

DEVICE void merge_if_last(const attend_arguments &a, const tile &work)
{
    int splits = work.seen.splits, sharers = howmany(a.heads.v_head_dim, MERGED_AT_ONCE), query = threadIdx.x / sharers;
    if (splits == 1)
        return;
    float sink = sink_of(a, work.kv_head, query);
    if (count_arrival(a.counters + blockIdx.z * gridDim.y + blockIdx.y, splits) == splits - 1 && query < a.group)
        merge_parts<MERGED_AT_ONCE>(a, work.span, work.kv_head, query, threadIdx.x % sharers * MERGED_AT_ONCE, splits,
                                    sink);
}

template <class T> DEVICE void attend_tile(const attend_arguments &a)
{
    allow_next_launch();
    tile work;
    if (!find_tile(a, T::QUERIES, T::V, work)) {
        await_earlier_launches();
        return;
    }
    prefetch_pages(a, work);

    /* The sink is loaded early, so that a decode step does not end by waiting for memory. */
    int index = threadIdx.x / WRITERS;
    float sink = sink_of(a, work.kv_head, work.first_query + index);

    int warp = threadIdx.x / WARP, key_split = warp % T::KEY_SPLITS;
    int query = warp / T::KEY_SPLITS * WARP_QUERIES + threadIdx.x % WARP / 4;
    softmax<T> state = { { NO_PEAK, NO_PEAK }, {}, {} };
    walk_pages(a, work, query, key_split, state);
    write_results(state, query, key_split);
    __syncthreads();

    for (int end = MIN(T::QUERIES, work.span.queries - work.first_query); index < end;) {
        write_query<T>(a, work, index, sink);
        index += THREADS / WRITERS;
        if (index < end)
            sink = sink_of(a, work.kv_head, work.first_query + index);
    }
    if constexpr (T::FUSED)
        merge_if_last(a, work);
}

template <class T> static __global__ void __launch_bounds__(THREADS) attend(attend_arguments a)
{
    attend_tile<T>(a);
}

/* Unless it is told that two blocks are enough for an SM, the compiler spills registers to fit a third. */
template <class T> static __global__ void __launch_bounds__(THREADS, 2) attend_fused(attend_arguments a)
{
    attend_tile<T>(a);
}

static constexpr int SPLIT_PAGES = 4;

template <int QUERIES, int K, int V, int STAGES, bool FUSED = false> static attend_kernel variant(const char *name)
{
    using T = tiling<QUERIES, K, V, STAGES, FUSED>;
    attend_kernel described = { { name, nullptr, THREADS }, QUERIES, K, V, SPLIT_PAGES, T::SHARED };
    if constexpr (FUSED)
        described.kernel.entry = KERNEL_ENTRY(attend_fused<T>);
    else
        described.kernel.entry = KERNEL_ENTRY(attend<T>);
    return described;
}

const struct attend_kernel attend_kernels[ATTEND_SIZES][2] = {
    { variant<FEW_QUERIES, 32, 32, 4>("attend_few_32"), variant<MANY_QUERIES, 32, 32, 2>("attend_many_32") },
    { variant<FEW_QUERIES, 64, 64, 4>("attend_few_64"), variant<MANY_QUERIES, 64, 64, 2>("attend_many_64") },
    { variant<FEW_QUERIES, 128, 128, 2>("attend_few_128"), variant<MANY_QUERIES, 80, 80, 2>("attend_many_80") },
    { variant<FEW_QUERIES, 128, 128, 2>("attend_few_128"), variant<MANY_QUERIES, 128, 128, 2>("attend_many_128") },
    { variant<FEW_QUERIES, 192, 128, 2>("attend_few_192"), variant<MANY_QUERIES, 192, 128, 2>("attend_many_192") },
};

const struct attend_kernel attend_fused_kernels[FUSED_SIZES] = {
    variant<FEW_QUERIES, 64, 64, 4, true>("attend_fused_64"),
    variant<FEW_QUERIES, 128, 128, 2, true>("attend_fused_128"),
};
