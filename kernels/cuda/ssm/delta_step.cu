/* Gated DeltaNet for one row at a time, as in decoding. A block has a whole head, so it also normalizes and gates.
 *
 * The state is read once and written once. A lane holds four columns of its warp's keys, and multiplies them by both k
 * and q. The new state's product with q then follows from k . q, so the warps add up their sums only once. */
#include "kernels/cuda/ssm/delta.cuh"

static constexpr int WARPS = 8, THREADS = WARPS * WARP, SLAB = 4 * WARP; /* a slab is the columns held at once */
static_assert(THREADS >= MAX_DELTA_DIM, "each element of a head has a thread");

struct shared_step {
    float k[MAX_DELTA_DIM], q[MAX_DELTA_DIM];
    float4 recalled[WARPS][WARP], read[WARPS][WARP]; /* each warp's part of k S and of q S */
    float4 written[WARP];                            /* the slab's part of the vector that k multiplies */
    float dots[3][WARPS], squares[WARPS];
};

DEVICE void add_scaled(float4 &sum, float scale, float4 x)
{
    sum = make_float4(sum.x + scale * x.x, sum.y + scale * x.y, sum.z + scale * x.z, sum.w + scale * x.w);
}

DEVICE float sum_of_warps(const float *first, int stride)
{
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++)
        sum += first[warp * stride];
    return sum;
}

/* A lane's part of a slab: four columns, of every WARPS-th key. */
template <int KEYS> struct slab_part {
    float4 of[KEYS];
};

/* Calls take(i, key, index in the state) for each of the lane's keys. */
template <int KEYS, class Take> DEVICE void for_keys(const delta_arguments &a, int slab, Take take)
{
    int warp = threadIdx.x / WARP, col = slab + threadIdx.x % WARP * 4;
    size_t first = state_index(a, blockIdx.x, warp, col);
#pragma unroll
    for (int i = 0; i < KEYS; i++)
        if (warp + i * WARPS < a.key_dim && col < a.value_dim)
            take(i, warp + i * WARPS, first + i * WARPS * DELTA_STRIP);
}

template <int KEYS> DEVICE void load_slab(const delta_arguments &a, const float *from, int slab, slab_part<KEYS> &state)
{
    state = {};
    if (from)
        for_keys<KEYS>(a, slab, [&](int i, int, size_t at) { state.of[i] = *(const float4 *)(from + at); });
}

/* Puts k and q in shared memory, with each warp's part of k . k, q . q and k . q. */
DEVICE void publish_vectors(shared_step &shared, float k, float q)
{
    shared.k[threadIdx.x] = k;
    shared.q[threadIdx.x] = q;
    const float dots[3] = { warp_sum(k * k), warp_sum(q * q), warp_sum(k * q) };
#pragma unroll
    for (int i = 0; i < 3; i++)
        if (threadIdx.x % WARP == 0)
            shared.dots[i][threadIdx.x / WARP] = dots[i];
    __syncthreads();
}

template <int KEYS> DEVICE void run_row(const delta_arguments &a, int row, const float *from, float *to)
{
    shared_step &shared = *(shared_step *)shared_memory();
    int head = blockIdx.x, own = threadIdx.x, warp = own / WARP, lane = own % WARP;
    slab_part<KEYS> state;
    load_slab(a, from, 0, state);
    const float *x = a.qkv + (size_t)row * a.stride;
    head_columns columns = columns_of(a, head);
    bool has_key = own < a.key_dim, has_value = own < a.value_dim;
    float k = has_key ? x[columns.k + own] : 0, q = has_key ? x[columns.q + own] : 0;
    float v = has_value ? x[columns.v + own] : 0, gate = has_value ? gate_of(a, output_at(a, row, head), own) : 0;
    float decay = expf(log_decay_of(a, row, head)), beta = beta_of(a, row, head), out = 0;
    publish_vectors(shared, k, q);

    for (int slab = 0; slab < a.value_dim; slab += SLAB) {
        if (slab)
            load_slab(a, from, slab, state);
        float4 recalled = {}, read = {};
        for_keys<KEYS>(a, slab, [&](int i, int key, size_t) {
            add_scaled(recalled, shared.k[key], state.of[i]);
            add_scaled(read, shared.q[key], state.of[i]);
        });
        shared.recalled[warp][lane] = recalled;
        shared.read[warp][lane] = read;
        __syncthreads();
        if (own >= slab && own < slab + SLAB) {
            int col = own - slab;
            float factor = key_factor(sum_of_warps(shared.dots[0], 1));
            float written = factor * beta * (v - decay * factor * sum_of_warps((float *)shared.recalled + col, SLAB));
            ((float *)shared.written)[col] = written;
            out = decay * sum_of_warps((float *)shared.read + col, SLAB) + sum_of_warps(shared.dots[2], 1) * written;
            out = has_value ? out * query_factor(a, sum_of_warps(shared.dots[1], 1)) : 0;
        }
        __syncthreads();
        float4 written = shared.written[lane];
        for_keys<KEYS>(a, slab, [&](int i, int key, size_t at) {
            float4 next = {};
            add_scaled(next, decay, state.of[i]);
            add_scaled(next, shared.k[key], written);
            *(float4 *)(to + at) = next;
        });
    }
    float factor = output_factor(a, block_sum<THREADS>(out * out, shared.squares));
    if (has_value)
        a.out[output_at(a, row, head) + own] = out * factor * gate;
}

template <int KEYS> DEVICE void copy_state(const delta_arguments &a, const float *from, float *to)
{
    for (int slab = 0; slab < a.value_dim; slab += SLAB)
        for_keys<KEYS>(a, slab, [&](int, int, size_t at) {
            *(float4 *)(to + at) = from ? *(const float4 *)(from + at) : float4{};
        });
}

template <int KEYS> static __global__ void __launch_bounds__(THREADS, 1) delta_step(delta_arguments a)
{
    allow_next_launch();
    if (const float *from = a.segments[blockIdx.y].from)
        prefetch_floats(from + state_index(a, blockIdx.x, 0, 0), a.strips * a.key_dim * DELTA_STRIP);
    prefetch_floats(a.gain, a.value_dim);
    prefetch_floats(a.A_log + blockIdx.x, 1);
    prefetch_floats(a.dt_bias + blockIdx.x, 1);
    await_earlier_launches();
    for_chain(a.segments, [&](const ssm_segment &segment) {
        if (segment.rows == 0)
            copy_state<KEYS>(a, segment.from, segment.to);
        for (int row = 0; row < segment.rows; row++)
            run_row<KEYS>(a, segment.first_row + row, row ? segment.to : segment.from, segment.to);
    });
}

template <int KEY_DIM> static delta_kernel variant(const char *name)
{
    return {
        { name, KERNEL_ENTRY(delta_step<KEY_DIM / WARPS>), THREADS }, KEY_DIM, MAX_DELTA_DIM, sizeof(shared_step)
    };
}

const struct delta_kernel delta_step_kernels[DELTA_SIZES] = {
    variant<32>("delta_step_32"),
    variant<128>("delta_step_128"),
    variant<MAX_DELTA_DIM>("delta_step_256"),
};
