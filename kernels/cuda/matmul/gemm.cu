/* The matmul for many tokens. Each step of weights is decoded once, in registers, for 64 tokens. */
#include "kernels/cuda/matmul/matmul.cuh"

static constexpr int THREADS = GEMM_WARPS * WARP, GROUPS = GEMM_TOKENS / 8;

/* A stage's input is [step][token], in pieces of 16 bytes, of which each thread copies this many for a step. */
static constexpr int INPUT_STEP_BYTES = GEMM_TOKENS * STAGED_STEP_BYTES, PIECES = INPUT_STEP_BYTES / 16 / THREADS;

static __global__ void __launch_bounds__(THREADS) stage(const __grid_constant__ stage_arguments p)
{
    begin_kernel();
    float squares = stage_row<THREADS>(p.rows, p.order, blockIdx.x, p.cols, p.row_bytes / STAGED_STEP_BYTES,
                                       p.staged + (size_t)blockIdx.x * p.row_bytes);
    if (!p.rows.gain)
        return;
    squares = block_sum<THREADS>(squares, reinterpret_cast<float *>(shared_memory()));
    if (threadIdx.x == 0)
        p.factors[blockIdx.x] = norm_factor(p.rows, squares, p.cols);
}

/* Slots past the end of the tile repeat its last token. */
DEVICE int input_row(const matmul_arguments &p, const block_work &work, int index)
{
    return input_row_of(p, token_at(p, work, min(index, work.count - 1)));
}

/* `inputs` holds this step of each token. Tokens go 16 at a time, and the next 16 are read while these are multiplied.
 */
template <int FORMAT>
DEVICE void multiply_step(float (&sums)[2][GROUPS][4], const step<FORMAT> (&steps)[2], const layout &layout,
                          const uint8_t *inputs, int tokens)
{
    auto read_group = [&](int group) { return read<uint4>(inputs + 16 * (group * WARP + threadIdx.x % WARP)); };
    uint4 next[2] = { read_group(0), read_group(1) };
#pragma unroll
    for (int first = 0; first < GROUPS; first += 2) {
        if (first > 0 && 8 * first >= tokens)
            break;
        const uint4 b[2] = { next[0], next[1] };
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (first + 2 < GROUPS)
                next[i] = read_group(first + 2 + i);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            input_sums summed = sum_inputs<FORMAT>(layout, b[i]);
            accumulate<FORMAT, format<FORMAT>::SCALES_EXACTLY>(sums[0][first + i], steps[0], b[i], summed);
            accumulate<FORMAT, format<FORMAT>::SCALES_EXACTLY>(sums[1][first + i], steps[1], b[i], summed);
        }
    }
}

/* The most blocks that an SM's registers hold without a spill. */
template <int FORMAT>
[[maybe_unused]] static constexpr int SM_BLOCKS = FORMAT == ELEMENT_BF16 || FORMAT == FORMAT_MXFP4 ? 4
                                                  : format<FORMAT>::FIXED &&FORMAT != FORMAT_Q5_K  ? 3
                                                                                                   : 2;

template <int FORMAT>
static __global__ void __launch_bounds__(THREADS, SM_BLOCKS<FORMAT>) gemm(const __grid_constant__ matmul_arguments p)
{
    using F = format<FORMAT>;
    constexpr int STEPS = GEMM_STEPS(F::BITS), STAGES = GEMM_STAGES(F::BITS);
    const layout layout = F::specialize(p.layout);
    await_earlier_launches();
    const block_work work = find_block_work(p);
    if (work.count == 0)
        return;
    const int chunk_bytes = chunk_bytes_of<FORMAT, STEPS>(p, layout);
    int slot = threadIdx.x / WARP * 2;
    panel panels[2] = { find_panel(p, layout, work, slot), find_panel(p, layout, work, slot + 1) };
    panels[1].bytes = panels[1].bytes ? panels[1].bytes : panels[0].bytes;

    uint8_t *shared = shared_memory_in_register(), *stages = shared + GEMM_STAGES_AT;
    uint32_t *tables = reinterpret_cast<uint32_t *>(shared + slot * TABLE_BYTES);
    int stage_bytes = STEPS * INPUT_STEP_BYTES + GEMM_PANELS * chunk_bytes;
    int chunks_at = STEPS * INPUT_STEP_BYTES + slot * chunk_bytes;
    const uint8_t *sources[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++)
        sources[i] =
            p.staged + (size_t)input_row(p, work, (i * THREADS + threadIdx.x) / 4) * p.row_bytes + threadIdx.x % 4 * 16;

    int used_pieces = roundup(work.count, 16) * STAGED_STEP_BYTES / 16;
    auto fetch = [&](int col, int stage) {
        uint8_t *to = stages + stage * stage_bytes;
        if (col < layout.cols) {
#pragma unroll
            for (int i = 0; i < STEPS * PIECES; i++)
                if (col + i / PIECES * STEP < layout.cols && i % PIECES * THREADS + (int)threadIdx.x < used_pieces)
                    copy_async(to + 16 * (i * THREADS + threadIdx.x),
                               sources[i % PIECES] + i / PIECES * STAGED_STEP_BYTES);
#pragma unroll
            for (int i = 0; i < PIECES; i++)
                sources[i] += STEPS * STAGED_STEP_BYTES;
#pragma unroll
            for (int i = 0; i < 2 && panels[0].bytes; i++)
                fetch_chunk<FORMAT, STEPS>(layout, panels[i], col, chunk_bytes, to + chunks_at + i * chunk_bytes);
        }
        copies_commit();
    };
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++)
        fetch(stage * STEPS * STEP, stage);
    stage_table<FORMAT>(layout, panels[0], tables);
    stage_table<FORMAT>(layout, panels[1], tables + 16);

    float2 biases = fetch_biases(p, work);
    float sums[2][GROUPS][4] = {};
    step<FORMAT> steps[2];
    for (int col = 0, stage = 0; col < layout.cols; col += STEPS * STEP, stage = stage + 1 < STAGES ? stage + 1 : 0) {
        copies_wait<STAGES - 2>();
        __syncthreads();
        fetch(col + (STAGES - 1) * STEPS * STEP, stage ? stage - 1 : STAGES - 1);
        const uint8_t *from = stages + stage * stage_bytes;
        int at[2] = {};
#pragma unroll 1
        for (int index = 0; index < STEPS && col + index * STEP < layout.cols && panels[0].bytes; index++) {
            decode_step<FORMAT, F::SCALES_EXACTLY>(steps[0], layout, from + chunks_at, at[0], index, tables);
            decode_step<FORMAT, F::SCALES_EXACTLY>(steps[1], layout, from + chunks_at + chunk_bytes, at[1], index,
                                                   tables + 16);
            multiply_step(sums, steps, layout, from + index * INPUT_STEP_BYTES, work.count);
        }
    }

    allow_next_launch();
    __syncthreads();
    float *all_sums = reinterpret_cast<float *>(stages);
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        put_sums(all_sums + (slot * GEMM_TOKENS + 8 * group) * PANEL, sums[0][group], panels[0].scale);
        put_sums(all_sums + ((slot + 1) * GEMM_TOKENS + 8 * group) * PANEL, sums[1][group], panels[1].scale);
    }
    __syncthreads();
    write_outputs<THREADS, 4>(
        p, work, biases,
        [&](int own, int index, int row) { return all_sums[(own * GEMM_TOKENS + index) * PANEL + row]; },
        [&](int, int token) { return p.factors ? p.factors[input_row_of(p, token)] : 1; });
}

const struct kernel stage_kernel = { "stage", KERNEL_ENTRY(stage), THREADS };
#define FOR_CODE(name, ...) FOR_FORMAT(gemm, ELEMENT, name)
#define FOR_FIXED(name, ...) FOR_FORMAT(gemm, FORMAT, name)
const struct kernel gemm_kernels[FORMAT_COUNT] = { FOR_FIRST_FORMATS(gemm) EACH_CODE(FOR_CODE)
                                                       EACH_FIXED_FORMAT(FOR_FIXED) };
