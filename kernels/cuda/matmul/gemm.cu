/* The matmul for many tokens. Each step of weights is decoded once, in registers, for 64 tokens. */
#include "kernels/cuda/matmul/matmul.cuh"

static constexpr int THREADS = GEMM_WARPS * WARP, GROUPS = GEMM_TOKENS / 8;

/* A stage's input is [step][token], in pieces of 16 bytes, of which each thread copies this many for a step. */
static constexpr int INPUT_STEP_BYTES = GEMM_TOKENS * STAGED_STEP_BYTES, PIECES = INPUT_STEP_BYTES / 16 / THREADS;

static __global__ void __launch_bounds__(THREADS) stage(const __grid_constant__ stage_arguments p)
{
    float squares = stage_row<THREADS>(p.rows, blockIdx.x, p.cols, p.row_bytes / STAGED_STEP_BYTES,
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
    return token_at(p, work, min(index, work.count - 1)) / p.tokens_per_row;
}

/* `inputs` holds this step of each token. */
template <int FORMAT>
DEVICE void multiply_step(float (&sums)[2][GROUPS][4], const step<FORMAT> (&steps)[2], const layout &layout,
                          const uint8_t *inputs, int tokens)
{
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        if (group % 2 == 0 && 8 * group >= tokens)
            break;
        uint4 b = read<uint4>(inputs + 16 * (group * WARP + threadIdx.x % WARP));
        input_sums summed = sum_inputs<FORMAT>(layout, b);
        accumulate(sums[0][group], steps[0], b, summed);
        accumulate(sums[1][group], steps[1], b, summed);
    }
}

template <int FORMAT>
static __global__ void __launch_bounds__(THREADS, 2) gemm(const __grid_constant__ matmul_arguments p)
{
    using F = format<FORMAT>;
    constexpr int STEPS = GEMM_STEPS(F::BITS);
    const layout layout = F::specialize(p.layout);
    const block_work work = find_block_work(p);
    if (work.count == 0)
        return;
    int slot = threadIdx.x / WARP * 2;
    panel panels[2] = { find_panel(p, layout, work, slot), find_panel(p, layout, work, slot + 1) };
    panels[1].bytes = panels[1].bytes ? panels[1].bytes : panels[0].bytes;

    uint8_t *stages = shared_memory() + GEMM_STAGES_AT;
    uint32_t *tables = reinterpret_cast<uint32_t *>(shared_memory() + slot * TABLE_BYTES);
    int stage_bytes = STEPS * INPUT_STEP_BYTES + GEMM_PANELS * p.chunk_bytes;
    int chunks_at = STEPS * INPUT_STEP_BYTES + slot * p.chunk_bytes;
    const uint8_t *sources[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; i++)
        sources[i] =
            p.staged + (size_t)input_row(p, work, (i * THREADS + threadIdx.x) / 4) * p.row_bytes + threadIdx.x % 4 * 16;

    auto fetch = [&](unsigned chunk) {
        int col = (int)chunk * STEPS * STEP;
        uint8_t *to = stages + chunk % GEMM_STAGES * stage_bytes;
#pragma unroll
        for (int i = 0; i < STEPS * PIECES; i++)
            if (col + i / PIECES * STEP < layout.cols)
                copy_async(to + 16 * (i * THREADS + threadIdx.x),
                           sources[i % PIECES] + (col / STEP + i / PIECES) * STAGED_STEP_BYTES);
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (col < layout.cols && panels[0].bytes)
                fetch_chunk<FORMAT, STEPS>(layout, panels[i], col, p.chunk_bytes, to + chunks_at + i * p.chunk_bytes);
        copies_commit();
    };
#pragma unroll 1
    for (int chunk = 0; chunk < GEMM_STAGES - 1; chunk++)
        fetch(chunk);
    stage_table<FORMAT>(layout, panels[0], tables);
    stage_table<FORMAT>(layout, panels[1], tables + 16);

    float sums[2][GROUPS][4] = {};
    step<FORMAT> steps[2];
    unsigned chunk = 0;
    for (int col = 0; col < layout.cols; col += STEPS * STEP, chunk++) {
        copies_wait<GEMM_STAGES - 2>();
        __syncthreads();
        fetch(chunk + GEMM_STAGES - 1);
        const uint8_t *from = stages + chunk % GEMM_STAGES * stage_bytes;
        int at[2] = {};
#pragma unroll 1
        for (int index = 0; index < STEPS && col + index * STEP < layout.cols && panels[0].bytes; index++) {
            decode_step(steps[0], layout, from + chunks_at, at[0], index, tables);
            decode_step(steps[1], layout, from + chunks_at + p.chunk_bytes, at[1], index, tables + 16);
            multiply_step(sums, steps, layout, from + index * INPUT_STEP_BYTES, work.count);
        }
    }

    __syncthreads();
    float *all_sums = reinterpret_cast<float *>(stages);
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        put_sums(all_sums + (slot * GEMM_TOKENS + 8 * group) * PANEL, sums[0][group], panels[0].scale);
        put_sums(all_sums + ((slot + 1) * GEMM_TOKENS + 8 * group) * PANEL, sums[1][group], panels[1].scale);
    }
    __syncthreads();
    write_outputs<THREADS, GEMM_TOKENS>(p, work, all_sums, 1, fetch_biases(p, work), [&](int, int token) {
        return p.factors ? p.factors[token / p.tokens_per_row] : 1;
    });
}

const struct kernel stage_kernel = { "stage", KERNEL_ENTRY(stage), THREADS };
#define FOR_CODE(name, ...) FOR_FORMAT(gemm, ELEMENT, name)
const struct kernel gemm_kernels[FORMAT_COUNT] = { FOR_FIRST_FORMATS(gemm) EACH_CODE(FOR_CODE) };
