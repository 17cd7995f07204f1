/* The recurrence of Gated DeltaNet's chunks, as the matrix products of delta.h, on tensor cores.
 *
 * A warp keeps 16 columns of a head's state in F32 registers for a whole segment, and needs nothing from other warps.
 * Every matrix is transposed, so that those columns are the rows of each mma, and each result already has the layout of
 * the next product's `a`. An operand is split into two BF16 pieces, which keep 16 bits of it. */
#include "kernels/cuda/ssm/delta.cuh"

/* Half of a block's warps compute a chunk, while the other half put the next one in shared memory. */
static constexpr int WARPS = 4, LOADERS = WARPS * WARP, THREADS = 2 * LOADERS, WARP_COLUMNS = 16;

/* K is the most elements that a key may have. */
template <int K> struct stage {
    /* The rows of k and then of q, by piece. An odd number of 16 bytes puts any eight rows in different banks. */
    uint16_t vectors[2][2 * CHUNK_ROWS][K + 8];
    alignas(16) delta_terms terms;
};

/* A 16 x 16 matrix in the layout of two results of mma, and one in two pieces, the larger first. */
struct square {
    float of[2][4];
};

struct pieces {
    uint32_t of[2][4];
};

DEVICE void split_pair(float low, float high, uint32_t &large, uint32_t &small)
{
    large = pack_bf16(low, high);
    small = pack_bf16(low - __uint_as_float(large << 16), high - __uint_as_float(large & 0xffff0000));
}

/* As an mma's `a`. */
DEVICE pieces split_square(const square &x)
{
    pieces made;
#pragma unroll
    for (int i = 0; i < 4; i++)
        split_pair(x.of[i / 2][i % 2 * 2], x.of[i / 2][i % 2 * 2 + 1], made.of[0][i], made.of[1][i]);
    return made;
}

/* c += a b, but for the product of the two small pieces. `b` has the two registers of each half of c. */
DEVICE void add_product(square &c, const pieces &a, const pieces &b)
{
#pragma unroll
    for (int term = 0; term < 3; term++)
#pragma unroll
        for (int half = 0; half < 2; half++)
            mma_bf16(c.of[half], a.of[term == 0], b.of[term == 1][2 * half], b.of[term == 1][2 * half + 1]);
}

/* Calls take(element, row, column) for each of a lane's elements. */
template <class Take> DEVICE void for_elements(square &x, Take take)
{
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < 8; i++)
        take(x.of[i / 4][i % 4], g + i / 2 % 2 * 8, i / 4 * 8 + 2 * t + i % 2);
}

/* The transpose of one of the terms, as an mma's `b`. */
DEVICE pieces load_transposed(const float (&matrix)[CHUNK_ROWS][CHUNK_ROWS])
{
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    pieces made;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 pair = *(const float2 *)&matrix[g + i / 2 * 8][2 * t + i % 2 * 8];
        split_pair(pair.x, pair.y, made.of[0][i], made.of[1][i]);
    }
    return made;
}

/* A loader takes two elements of each row of k, or of q, at a time. Whatever the chunk lacks becomes zeros. */
template <int K>
DEVICE void load_stage(const delta_arguments &a, head_columns columns, delta_rows rows, const delta_terms &terms,
                       stage<K> &to)
{
    int loader = threadIdx.x % LOADERS;
    for (unsigned at = 16 * loader; at < sizeof terms; at += 16 * LOADERS)
        copy_async((uint8_t *)&to.terms + at, (const uint8_t *)&terms + at);
    copies_commit();
#pragma unroll 1
    for (int pair = loader; pair < K; pair += LOADERS) {
        int at = 2 * pair % K, first = 2 * pair < K ? 0 : CHUNK_ROWS;
        size_t from = (size_t)rows.first * a.stride + (first ? columns.q : columns.k) + at;
        float2 got[CHUNK_ROWS];
#pragma unroll
        for (int row = 0; row < CHUNK_ROWS; row++, from += a.stride) {
            got[row].x = row < rows.count && at < a.key_dim ? a.qkv[from] : 0;
            got[row].y = row < rows.count && at + 1 < a.key_dim ? a.qkv[from + 1] : 0;
        }
#pragma unroll
        for (int row = 0; row < CHUNK_ROWS; row++)
            split_pair(got[row].x, got[row].y, *(uint32_t *)&to.vectors[0][first + row][at],
                       *(uint32_t *)&to.vectors[1][first + row][at]);
    }
    copies_wait<0>();
}

/* The warp's columns of a head, from `first` on. */
struct strip {
    int head, first;
    head_columns columns;
};

/* Whether a step of 16 keys lies past their end. Only the largest kernel asks: the branch keeps its steps from
 * overlapping, for which it has no registers. */
template <int K> DEVICE bool is_skipped(const delta_arguments &a, int step)
{
    return K > 128 && 16 * step >= a.key_dim;
}

/* recalled = k S, and read = q S. */
template <int K>
DEVICE void multiply_state(const delta_arguments &a, const square (&state)[K / 16], const stage<K> &shared,
                           square &recalled, square &read)
{
    int lane = threadIdx.x % WARP, row = lane / 16 * 8 + lane % 8, at = lane / 8 % 2 * 8;
#pragma unroll
    for (int step = 0; step < K / 16; step++) {
        if (is_skipped<K>(a, step))
            break;
        pieces own = split_square(state[step]), k, q;
#pragma unroll
        for (int piece = 0; piece < 2; piece++) {
            load_matrices(k.of[piece], &shared.vectors[piece][row][16 * step + at]);
            load_matrices(q.of[piece], &shared.vectors[piece][CHUNK_ROWS + row][16 * step + at]);
        }
        add_product(recalled, own, k);
        add_product(read, own, q);
    }
}

/* S = decay * S + k^T written. */
template <int K>
DEVICE void update_state(const delta_arguments &a, square (&state)[K / 16], const stage<K> &shared, float decay,
                         const pieces &written)
{
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int step = 0; step < K / 16; step++) {
        if (is_skipped<K>(a, step))
            break;
        pieces k;
#pragma unroll
        for (int piece = 0; piece < 2; piece++)
            load_matrices_transposed(k.of[piece], &shared.vectors[piece][lane % 16][16 * step + lane / 16 * 8]);

        /* Tensor cores truncate their sums, which would shrink a state that passed through them chunk after chunk. */
        square added = {};
        add_product(added, written, k);
#pragma unroll
        for (int i = 0; i < 8; i++)
            state[step].of[i / 4][i % 4] = decay * state[step].of[i / 4][i % 4] + added.of[i / 4][i % 4];
    }
}

template <int K>
DEVICE void run_chunk(const delta_arguments &a, const strip &own, delta_rows rows, const stage<K> &shared,
                      square (&state)[K / 16])
{
    const delta_terms &terms = shared.terms;
    auto is_real = [&](int col, int row) { return own.first + col < a.value_dim && row < rows.count; };
    const float *values = a.qkv + (size_t)rows.first * a.stride + own.columns.v + own.first;
    square v, recalled = {}, out = {}, u = {};
    for_elements(v, [&](float &x, int col, int row) { x = is_real(col, row) ? values[row * a.stride + col] : 0; });
    multiply_state<K>(a, state, shared, recalled, out);

    for_elements(recalled, [&](float &x, int, int row) { x *= terms.recall[row]; });
#pragma unroll
    for (int i = 0; i < 8; i++)
        v.of[i / 4][i % 4] -= recalled.of[i / 4][i % 4];
    add_product(u, split_square(v), load_transposed(terms.solve));

    for_elements(out, [&](float &x, int, int row) { x *= terms.read[row]; });
    add_product(out, split_square(u), load_transposed(terms.mix));
    float *outputs = a.out + output_at(a, rows.first, own.head) + own.first;
    for_elements(out, [&](float &x, int col, int row) {
        if (is_real(col, row))
            outputs[row * a.value_heads * a.value_dim + col] = x;
    });

    for_elements(u, [&](float &x, int, int row) { x *= terms.write[row]; });
    update_state<K>(a, state, shared, terms.decay, split_square(u));
}

/* Calls take(element, its place in memory) for each of a lane's elements that a state has. */
template <int K, class Float, class Take>
DEVICE void for_state(const delta_arguments &a, const strip &own, Float *memory, square (&state)[K / 16], Take take)
{
    int first_key = threadIdx.x % 4 * 2, keys = a.key_dim - first_key;
    memory += state_index(a, own.head, first_key, own.first + threadIdx.x % WARP / 4);
#pragma unroll
    for (int i = 0; i < K / 2; i++) {
        int key = i / 4 * 8 + i % 2;
        if (key < keys)
            take(state[i / 8].of[i / 4 % 2][i % 4], memory[key * DELTA_STRIP + i / 2 % 2 * 8]);
    }
}

template <int K> DEVICE void run_segment(const delta_arguments &a, const strip &own, const ssm_segment &segment)
{
    stage<K> *stages = (stage<K> *)shared_memory();
    const delta_terms *terms = a.terms + blockIdx.z * a.chunk_count + segment.first_chunk;
    auto rows_of = [&](int chunk) {
        return delta_rows{ segment.first_row + chunk * CHUNK_ROWS,
                           MIN(segment.rows - chunk * CHUNK_ROWS, (int)CHUNK_ROWS) };
    };
    bool loads = threadIdx.x >= THREADS - LOADERS, computes = !loads && own.first < a.value_dim;
    square state[K / 16] = {};
    if (computes && segment.from)
        for_state<K>(a, own, segment.from, state, [](float &x, const float &stored) { x = stored; });

    for (int chunk = -1, count = howmany(segment.rows, CHUNK_ROWS); chunk < count; chunk++) {
        if (loads && chunk + 1 < count)
            load_stage(a, own.columns, rows_of(chunk + 1), terms[chunk + 1], stages[(chunk + 1) % 2]);
        else if (computes && chunk >= 0)
            run_chunk(a, own, rows_of(chunk), stages[chunk % 2], state);
        __syncthreads();
    }
    if (computes)
        for_state<K>(a, own, segment.to, state, [](float x, float &stored) { stored = x; });
}

template <int K> static __global__ void __launch_bounds__(THREADS, 1) delta_chunks(delta_arguments a)
{
    begin_kernel();
    int head = a.first_head + blockIdx.z;
    strip own = { head, (int)(blockIdx.x * WARPS + threadIdx.x / WARP) * WARP_COLUMNS, columns_of(a, head) };
    for_chain(a.segments, [&](const ssm_segment &segment) { run_segment<K>(a, own, segment); });
}

template <int K> static delta_kernel variant(const char *name)
{
    return { { name, KERNEL_ENTRY(delta_chunks<K>), THREADS }, K, WARPS * WARP_COLUMNS, 2 * sizeof(stage<K>) };
}

const struct delta_kernel delta_chunk_kernels[DELTA_SIZES] = {
    variant<32>("delta_chunks_32"),
    variant<128>("delta_chunks_128"),
    variant<MAX_DELTA_DIM>("delta_chunks_256"),
};
