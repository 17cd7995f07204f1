#include "kernels/cuda/matmul/codebook.cuh"
#include "kernels/cuda/rows/rows.h"
#include "kernels/cuda/runtime/warp.cuh"

static constexpr int THREADS = 128;

DEVICE float read_one(element element, const uint8_t *values, int index)
{
    float2 pair = read_pair(element, values, index / 2);
    return index % 2 ? pair.y : pair.x;
}

DEVICE float read_from_codebook(const element_traits &traits, const uint8_t *step, int row, int col)
{
    bit_string strings[2];
    read_strings(strings, traits.codebook, step, row / 2);
    bit_string own = { row % 2 ? strings[1].low : strings[0].low, row % 2 ? strings[1].high : strings[0].high };
    int half = col / (STEP / 2), t = col / 4 % 4;
    uint32_t code = ENTRY_CODE(quad_codes(traits, own, half, t), 4, col % 4);
    uint32_t sign = quad_signs(traits.codebook, own, t) >> (col % 4 * 8 + 2 * half) & 1;
    return half_factor(traits, own, half) * level_value(traits, 8 * sign + code);
}

/* `col` counts from the start of the step. */
DEVICE float read_value(const layout &layout, const uint8_t *panel, const uint8_t *step, int row, int col)
{
    if (layout.values == ELEMENT_F32 || layout.values == ELEMENT_F16)
        return read_one(layout.values, step, col * PANEL + row);
    if (layout.values == ELEMENT_BF16 || layout.values == ELEMENT_E4M3)
        return read_one(layout.values, step, (col / 2 * PANEL + row) * 2 + col % 2);
    if (traits_of(layout.values).kind == KIND_CODEBOOK)
        return read_from_codebook(traits_of(layout.values), step, row, col);
    uint2 codes = read_codes(traits_of(layout.values).bits, step, col / 4, row / 2);
    return code_value(layout.values, layout, panel, (row % 2 ? codes.y : codes.x) >> (col % 4 * 8) & 0xff);
}

DEVICE void put(float *to, float value, bool add)
{
    *to = add ? *to + value : value;
}

static __global__ void __launch_bounds__(THREADS) embed(const __grid_constant__ embed_arguments p)
{
    begin_kernel();
    const layout &layout = p.layout;
    int col = blockIdx.x * THREADS + threadIdx.x, token = p.tokens[blockIdx.y], row = token % PANEL,
        first = col & -STEP;
    if (col >= layout.cols)
        return;
    const uint8_t *panel = p.panels + (size_t)(token / PANEL) * layout.bytes;
    float value = read_value(layout, panel, panel + values_at(layout, first), row, col - first);
    if (layout.group_bytes) { /* if a step has two groups, their scales are adjacent */
        const uint8_t *group =
            panel + group_at(layout, first) + ((col - first) >> layout.group_shift) * layout.group_bytes;
        auto own = [&](bool offsets) {
            float2 pair = read_scales(layout, panel + block_at(layout, first), group, row / 2, offsets);
            return row % 2 ? pair.y : pair.x;
        };
        value = own(false) * value + (layout.offsets ? own(true) : 0);
    }
    if (layout.row_scales)
        value *= read_one(ELEMENT_F32, panel, row);
    put(p.out + (size_t)blockIdx.y * layout.cols + (p.order ? p.order[col] : col),
        value * (p.weights ? p.scale * p.weights[blockIdx.y] : p.scale), p.add);
}

static __global__ void __launch_bounds__(THREADS) gather(const __grid_constant__ gather_arguments p)
{
    begin_kernel();
    int col = blockIdx.x * THREADS + threadIdx.x;
    if (col < p.width)
        put(p.out + (size_t)blockIdx.y * p.width + col, p.x[(size_t)p.picks[blockIdx.y] * p.width + col], p.add);
}

const struct kernel embed_kernel = { "embed", KERNEL_ENTRY(embed), THREADS };
const struct kernel gather_kernel = { "gather", KERNEL_ENTRY(gather), THREADS };
