/* The matmul for a few tokens, fused with their norm. Each warp starts its own pipeline of weights before the block
 * stages the input, so the two waits for memory overlap. */
#include "kernels/cuda/matmul/matmul.cuh"
#include "kernels/cuda/moe/combine.cuh"
#include "kernels/cuda/moe/route.cuh"

static constexpr int THREADS = GEMV_WARPS * WARP;
static_assert(THREADS == ROUTE_THREADS, "a block can route a row");

/* `squares` is [token][warp]. */
DEVICE void stage_input(const matmul_arguments &p, const block_work &work, uint8_t *input, float *squares)
{
    const int32_t *order = p.order ? locate<int32_t>(work, p.order) : nullptr;
#pragma unroll 1
    for (int index = 0; index < work.count; index++) {
        float own = stage_row<THREADS>(p.rows, order, input_row_of(p, token_at(p, work, index)), p.layout.cols,
                                       p.row_bytes / STAGED_STEP_BYTES - 1, input + index * p.row_bytes);
        if (!p.rows.gain)
            continue;
        own = warp_sum(own);
        if (threadIdx.x % WARP == 0)
            squares[index * GEMV_WARPS + threadIdx.x / WARP] = own;
    }
}

DEVICE float factor_of(const matmul_arguments &p, const float *squares, int index)
{
    if (!p.rows.gain)
        return 1;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < GEMV_WARPS; warp++)
        sum += squares[index * GEMV_WARPS + warp];
    return norm_factor(p.rows, sum, p.layout.cols);
}

template <int FORMAT> DEVICE void multiply(const matmul_arguments &p, const block_work &work)
{
    using F = format<FORMAT>;
    constexpr int STEPS = GEMV_STEPS(F::BITS), STAGES = GEMV_STAGES(F::BITS);
    const layout layout = F::specialize(p.layout);
    const int chunk_bytes = chunk_bytes_of<FORMAT, STEPS>(p, layout);
    int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    int split_shift = GEMV_WARP_SHIFT - p.panel_shift, splits = 1 << split_shift, split = warp & (splits - 1);
    const panel panel = find_panel(p, layout, work, warp >> split_shift);

    uint8_t *shared = shared_memory_in_register(), *stages = shared + GEMV_STAGES_AT + warp * STAGES * chunk_bytes;
    uint8_t *input = shared + GEMV_STAGES_AT + GEMV_WARPS * STAGES * chunk_bytes;
    float *all_sums = reinterpret_cast<float *>(shared), *squares = reinterpret_cast<float *>(shared + GEMV_SQUARES_AT);
    uint32_t *table = reinterpret_cast<uint32_t *>(shared + GEMV_TABLES_AT + warp * TABLE_BYTES);

    /* The warps of a panel take its chunks in turn. */
    int first = split * STEPS * STEP, stride = splits * STEPS * STEP, end = panel.bytes ? layout.cols : 0;
    auto fetch = [&](unsigned chunk) {
        int col = first + (int)chunk * stride;
        if (col < end)
            fetch_chunk<FORMAT, STEPS>(layout, panel, col, chunk_bytes, stages + chunk % STAGES * chunk_bytes);
        copies_commit();
    };
#pragma unroll 1
    for (int chunk = 0; chunk < STAGES - 1; chunk++)
        fetch(chunk);
    if (int share = p.prefetch_bytes >> split_shift; share && panel.bytes && threadIdx.x % WARP == 0)
        prefetch_l2(panel.bytes + split * share, share);
    if (blockIdx.y == 0) {
        prefetch_floats(p.rows.gain, layout.cols);
        prefetch_route(p.ending.route);
    }
    float2 biases = fetch_biases(p, work);
    stage_table<FORMAT>(layout, panel, table);
    await_earlier_launches();
    stage_input(p, work, input, squares);
    __syncthreads();

    /* Lanes past the end of the tile repeat its last token. Steps past the last column are zeros. */
    const uint8_t *own_input = input + min(g, work.count - 1) * p.row_bytes + 16 * t;
    float sums[4] = {};
    step<FORMAT> step;
    unsigned chunk = 0;
    for (int col = first; col < end; col += stride, chunk++) {
        copies_wait<STAGES - 2>();
        __syncwarp();
        fetch(chunk + STAGES - 1);
        int at = 0;
#pragma unroll
        for (int index = 0; index < STEPS; index++) {
            uint4 b = read<uint4>(own_input + (col / STEP + index) * STAGED_STEP_BYTES);
            decode_step(step, layout, stages + chunk % STAGES * chunk_bytes, at, index, table);
            accumulate(sums, step, b, sum_inputs<FORMAT>(layout, b));
        }
    }

    allow_next_launch();
    put_sums(all_sums + warp * GEMV_TOKENS * PANEL, sums, panel.scale);
    __syncthreads();
    auto sum_of = [&](int slot, int index, int row) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < GEMV_WARPS; i++)
            sum += i < splits ? all_sums[((slot * splits + i) * GEMV_TOKENS + index) * PANEL + row] : 0;
        return sum;
    };
    write_outputs<THREADS, 1>(p, work, biases, sum_of, [&](int index, int) { return factor_of(p, squares, index); });
}

/* The blocks with the same y have the same columns of each chosen expert, and the last of them sums those. */
DEVICE void end_with_combine(const matmul_arguments &p)
{
    int total = gridDim.x, cols = PANEL << p.panel_shift;
    if (count_arrival(p.ending.counters + blockIdx.y, total) == total - 1 && (int)threadIdx.x < cols)
        combine_column(p.ending.combine, 0, blockIdx.y * cols + threadIdx.x);
}

/* The first block to end normalizes the row, which needs no scores, and the last chooses its experts. */
DEVICE void end_with_route(const matmul_arguments &p)
{
    int total = gridDim.y, earlier = count_arrival(p.ending.counters, total);
    if (earlier == 0 && p.ending.route.gain) {
        write_normed(p.ending.route, 0);
        __syncthreads();
    }
    if (earlier == total - 1)
        choose_experts(p.ending.route, 0);
}

template <int FORMAT>
static __global__ void __launch_bounds__(THREADS, 3) gemv(const __grid_constant__ matmul_arguments p)
{
    const block_work work = find_block_work(p);
    if (work.count)
        multiply<FORMAT>(p, work);
    else
        await_earlier_launches();
    if (p.ending.combine.out)
        end_with_combine(p);
    else if (p.ending.route.scores)
        end_with_route(p);
}

#define FOR_CODE(name, ...) FOR_FORMAT(gemv, ELEMENT, name)
#define FOR_FIXED(name, ...) FOR_FORMAT(gemv, FORMAT, name)
const struct kernel gemv_kernels[FORMAT_COUNT] = { FOR_FIRST_FORMATS(gemv) EACH_CODE(FOR_CODE)
                                                       EACH_FIXED_FORMAT(FOR_FIXED) };
