/* matmul.cuh: what GEMV and GEMM share: finding a block's work, fetching chunks, and the epilogue. */
#pragma once

#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

/* A block's tokens, of which there may be none, and its panels. */
struct block_work {
    uintptr_t base;
    int first, count;
    int part, first_panel;
};

/* log2 of the panels of outputs that a block writes. */
DEVICE int output_shift(const matmul_arguments &p)
{
    return p.panel_shift - (p.gating == GATING_PAIRED);
}

/* The launch that multiplies by the experts' first matrices awaits their choices. Any later one begins after that wait,
 * so it may read them at once, though not from L1. */
DEVICE block_work find_block_work(const matmul_arguments &p)
{
    if (p.choices_pending)
        await_earlier_launches();
    block_work work = { blockIdx.z * p.head_bytes, (int)blockIdx.x * p.tile_tokens };
    work.count = min(p.tile_tokens, p.tokens - work.first);
    if (p.tiles) {
        const tile *own = p.tiles + blockIdx.x;
        tile tile = { __ldcg(&own->expert), __ldcg(&own->first), __ldcg(&own->count) };
        work = { tile.count ? p.table[tile.expert] : 0, tile.first, tile.count };
    } else if (p.table) {
        work.base = p.table[__ldcg(&p.choices[blockIdx.x].expert)];
        work.count = work.base != 0;
    }
#pragma unroll
    for (int i = 1; i < MAX_MATMUL_MATRICES; i++)
        work.part += i < p.part_count && (int)blockIdx.y >= p.parts[i].first_block;
    work.first_panel = ((int)blockIdx.y - p.parts[work.part].first_block) << output_shift(p);
    return work;
}

DEVICE int token_at(const matmul_arguments &p, const block_work &work, int index)
{
    return p.picks ? p.picks[work.first + index] : (work.first + index) * (int)gridDim.z + (int)blockIdx.z;
}

DEVICE int input_row_of(const matmul_arguments &p, int token)
{
    return (int)((uint64_t)(unsigned)token * p.rows_per_token >> 31);
}

template <typename T> DEVICE const T *locate(const block_work &work, uintptr_t offset)
{
    return reinterpret_cast<const T *>(work.base + offset); // NOLINT(performance-no-int-to-ptr)
}

/* One of a block's panels, as a lane sees it. With GATING_PAIRED, the gate's panels are in the odd slots. */
struct panel {
    const uint8_t *bytes; /* NULL past the matrix's end */
    float2 scale;         /* of the lane's rows */
};

DEVICE panel find_panel(const matmul_arguments &p, const layout &layout, const block_work &work, int slot)
{
    bool paired = p.gating == GATING_PAIRED;
    const part &part = p.parts[paired ? slot % 2 : work.part];
    int index = work.first_panel + (slot >> paired);
    if (index * PANEL >= part.rows)
        return { nullptr, { 1, 1 } };
    const uint8_t *bytes = locate<uint8_t>(work, part.panels) + (size_t)index * layout.bytes;
    return { bytes, layout.row_scales ? __ldg(reinterpret_cast<const float2 *>(bytes) + threadIdx.x % WARP / 4)
                                      : make_float2(1, 1) };
}

/* The row that this thread writes in the epilogue, counted within the block. */
DEVICE int own_row(const matmul_arguments &p)
{
    return threadIdx.x & ((PANEL << output_shift(p)) - 1);
}

/* Loads the biases of own_row(), for the matrix and for its gate. */
DEVICE float2 fetch_biases(const matmul_arguments &p, const block_work &work)
{
    int row = work.first_panel * PANEL + own_row(p);
    auto bias_in = [&](const part &part) {
        return part.bias && row < part.rows ? __ldg(locate<float>(work, part.bias) + row) : 0;
    };
    return make_float2(bias_in(p.parts[work.part]), p.gating == GATING_PAIRED ? bias_in(p.parts[1]) : 0);
}

/* Writes a panel's 16 lookup values to shared memory, each as two BF16 pieces. One warp calls it, before a barrier. */
template <int FORMAT> DEVICE void stage_table(const layout &layout, const panel &panel, uint32_t *table)
{
    int lane = threadIdx.x % WARP;
    if (!format<FORMAT>::TABLE || !panel.bytes || lane >= 16)
        return;
    float value = code_value(format<FORMAT>::VALUES, layout, panel.bytes, lane);
    table[lane] = pack_bf16(value, value - widen_bf16_pair(pack_bf16(value, 0)).x);
}

/* A warp starts to copy the chunk at this column. The copy always begins with its block's and its group's scales. */
template <int FORMAT, int STEPS>
DEVICE void fetch_chunk(const layout &layout, const panel &panel, int col, int chunk_bytes, uint8_t *to)
{
    using F = format<FORMAT>;
    int own = 16 * (int)(threadIdx.x % WARP), header = layout.block_bytes + header_bytes(layout);
    int block = block_at(layout, col), scales = group_at(layout, col) - layout.block_bytes;
    int values = values_at(layout, col) - header;
    if ((F::FIXED || F::CODEBOOK) && values + chunk_bytes <= layout.bytes) { /* adjacent steps, all within the panel */
        int apart = F::CODEBOOK ? header : layout.block_bytes, from = F::CODEBOOK ? scales : block;
#pragma unroll
        for (int at = 0; at < chunk_bytes; at += 16 * WARP)
            if (at + own < chunk_bytes)
                copy_async(to + at + F::place(own),
                           panel.bytes + (unsigned)(own + (at + own < apart ? from : values)) + at);
        return;
    }
#pragma unroll 1
    for (int at = own; at < chunk_bytes; at += 16 * WARP) {
        int from = at + (at < layout.block_bytes ? block : at < header ? scales : values);
        copy_async(to + F::place(at), panel.bytes + min(from, layout.bytes - 16), from < layout.bytes);
    }
}

/* The size of a chunk in shared memory, which is a constant if the format is fixed or a codebook. */
template <int FORMAT, int STEPS> DEVICE int chunk_bytes_of(const matmul_arguments &p, const layout &layout)
{
    if (format<FORMAT>::CODEBOOK) /* a chunk lies within one group */
        return layout.group_bytes + STEPS * layout.step_bytes;
    return format<FORMAT>::FIXED ? column_at(layout, STEPS * STEP) : p.chunk_bytes;
}

/* Writes a lane's sums for 8 tokens to `out`, which is [token][row]. */
DEVICE void put_sums(float *out, const float (&sums)[4], float2 scale)
{
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int j = 0; j < 2; j++)
        reinterpret_cast<float2 *>(out + (2 * t + j) * PANEL)[g] =
            make_float2(sums[j] * scale.x, sums[2 + j] * scale.y);
}

/* Replaces each of `ups` with its activation. The comparisons let NaN through. */
template <int N> DEVICE void activate(const activation &activation, const float (&gates)[N], float (&ups)[N])
{
    auto each = [&](auto function) {
#pragma unroll
        for (int i = 0; i < N; i++)
            ups[i] = function(gates[i], ups[i]);
    };
    activation_kind kind = activation.kind;
    if (kind == ACTIVATION_NONE)
        return;
    if (kind == ACTIVATION_RELU2)
        each([](float, float up) { return up < 0 ? 0 : up * up; });
    else if (kind == ACTIVATION_GELU || kind == ACTIVATION_GEGLU)
        each([&](float gate, float up) {
            float x = kind == ACTIVATION_GELU ? up : gate;
            return x * (1 + erff(x * (float)M_SQRT1_2)) / 2 * (kind == ACTIVATION_GELU ? 1 : up);
        });
    else
        each([&](float gate, float up) {
            float logit = kind == ACTIVATION_GEGLU_TANH ? GELU_TANH_LOGIT(gate) : gate;
            if (kind == ACTIVATION_CLAMPED) {
                gate = gate > activation.limit ? activation.limit : gate;
                up = (fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up) + 1;
                logit = activation.slope * gate;
            }
            return __fdividef(gate, 1 + __expf(-logit)) * up;
        });
}

/* The epilogue, in which a thread writes one row of AT_ONCE tokens at a time. sum_of(slot, index in the tile, row in
 * the panel) gives a product, and factor_of(index, token) the norm's factor. An output is added to y by an atomic, so
 * that no thread waits to read y. Each has only one writer, so results still repeat exactly. */
template <int THREADS, int AT_ONCE, typename Sum, typename Factor>
DEVICE void write_outputs(const matmul_arguments &p, const block_work &work, float2 biases, Sum sum_of,
                          Factor factor_of)
{
    bool paired = p.gating == GATING_PAIRED, late = p.gating == GATING_LATE;
    const part &part = p.parts[work.part];
    int own = own_row(p), row = work.first_panel * PANEL + own, slot = own / PANEL << paired;
    int apart = THREADS / PANEL >> output_shift(p);
    size_t stride = p.y_stride ? p.y_stride : part.rows;
    if (row >= part.rows)
        return;
#pragma unroll 1
    for (int first = (int)threadIdx.x / PANEL >> output_shift(p); first < work.count; first += AT_ONCE * apart) {
        float *ys[AT_ONCE], values[AT_ONCE], gates[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int index = first + i * apart < work.count ? first + i * apart : first, token = token_at(p, work, index);
            float factor = factor_of(index, token), value = sum_of(slot, index, own % PANEL) * factor + biases.x;
            ys[i] = part.y + token * stride + row;
            gates[i] = paired ? sum_of(slot + 1, index, own % PANEL) * factor + biases.y : value;
            values[i] = late ? *ys[i] : value;
        }
        activate(p.activation, gates, values);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * apart >= work.count)
                break;
            if (p.add)
                atomicAdd(ys[i], p.scale * values[i]);
            else
                *ys[i] = p.scale * values[i];
        }
    }
}

/* For the tables that have one kernel for each format. E8M0 is only for scales. The codes follow these five. */
// clang-format off
#define FOR_FORMAT(kernel, prefix, name) { #kernel " " #name, KERNEL_ENTRY(kernel<prefix##_##name>), THREADS },
#define FOR_FIRST_FORMATS(kernel)                                                                       \
    FOR_FORMAT(kernel, ELEMENT, F32)  FOR_FORMAT(kernel, ELEMENT, F16) FOR_FORMAT(kernel, ELEMENT, BF16) \
    FOR_FORMAT(kernel, ELEMENT, E4M3) {},
// clang-format on
