/* layout.cuh: finding things in a panel, and reading its scales. */
#pragma once

#include "kernels/cuda/matmul/layout.h"
#include "kernels/cuda/runtime/ptx.cuh"

template <typename T> DEVICE T read(const uint8_t *bytes)
{
    return *reinterpret_cast<const T *>(bytes);
}

/* As panel_column_at(), for the first column of a step. */
DEVICE int column_at(const layout &layout, int col)
{
    int groups = (col + (1 << layout.group_shift) - 1) >> layout.group_shift;
    return layout.head_bytes + (int)((unsigned)(col + BLOCK - 1) / BLOCK) * layout.block_bytes +
           groups * layout.group_bytes + (int)((unsigned)col / STEP) * layout.step_bytes;
}

/* The size of the groups' scales and offsets, in a step in which a group begins. */
DEVICE int header_bytes(const layout &layout)
{
    return (1 << layout.group_shift) < STEP ? 2 * layout.group_bytes : layout.group_bytes;
}

DEVICE bool begins_group(const layout &layout, int col)
{
    return (col & ((1 << layout.group_shift) - 1)) == 0;
}

/* The offset of the step at this column, after the scales of any block that begins there. */
DEVICE int past_block_at(const layout &layout, int col)
{
    return column_at(layout, col) + (col & (BLOCK - 1) ? 0 : layout.block_bytes);
}

/* The offsets of this column's block scales, of its group scales, and of the values of the step that it starts. */

DEVICE int block_at(const layout &layout, int col)
{
    return column_at(layout, col & -BLOCK);
}

DEVICE int group_at(const layout &layout, int col)
{
    return past_block_at(layout, col >> layout.group_shift << layout.group_shift);
}

DEVICE int values_at(const layout &layout, int col)
{
    return past_block_at(layout, col) + (begins_group(layout, col) ? header_bytes(layout) : 0);
}

/* An E4M3's bits, moved into an F32's fields, are 2^-120 of its value, even if subnormal. Loading refuses NaN. */
DEVICE float widen_e4m3(uint32_t bits)
{
    return __uint_as_float((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120f;
}

DEVICE float2 widen_bf16_pair(uint32_t pair)
{
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
}

/* Reads elements 2 * pair and 2 * pair + 1. An E8M0 of 2^-127 is read as zero. */
DEVICE float2 read_pair(element element, const uint8_t *values, int pair)
{
    if (element == ELEMENT_F32)
        return read<float2>(values + 8 * pair);
    if (element == ELEMENT_F16 || element == ELEMENT_BF16) {
        uint32_t both = read<uint32_t>(values + 4 * pair);
        return element == ELEMENT_F16 ? make_float2(widen_f16(both), widen_f16(both >> 16)) : widen_bf16_pair(both);
    }
    uint32_t both = read<uint16_t>(values + 2 * pair);
    return element == ELEMENT_E4M3
               ? make_float2(widen_e4m3(both), widen_e4m3(both >> 8))
               : make_float2(__uint_as_float((both & 0xff) << 23), __uint_as_float(both >> 8 << 23));
}

/* Reads a group's scales, or its offsets, for rows 2 * pair and 2 * pair + 1. */
DEVICE float2 read_scales(const layout &layout, const uint8_t *block, const uint8_t *group, int pair, bool offsets)
{
    int index = pair + (offsets ? PANEL / 2 : 0);
    if (!layout.block_bytes)
        return read_pair(layout.scales, group, index);
    bool nibbles = layout.scales == ELEMENT_NIBBLES;
    uint32_t both = read<uint16_t>(group + 2 * (nibbles ? pair : index));
    both = nibbles ? both >> (offsets ? 4 : 0) & 0x0f0f : both;
    float2 units = read_pair(ELEMENT_F16, block, index);
    return make_float2(units.x * (float)(int8_t)both, units.y * (float)(int8_t)(both >> 8));
}

DEVICE const element_traits &traits_of(element element)
{
    static const element_traits all[] = { EACH_ELEMENT(ROW_TRAITS) }; /* the device cannot read the host's table */
    return all[element];
}

DEVICE float level_value(const element_traits &traits, uint32_t code)
{
    return traits.unit * ((float)traits.levels[0][code] - traits.zero);
}

/* The value of a code, before any scales. */
DEVICE float code_value(element codes, const layout &layout, const uint8_t *panel, uint32_t code)
{
    const element_traits &traits = traits_of(codes);
    if (traits.kind == KIND_PANEL_TABLE)
        return read<float>(panel + layout.table_at + 4 * code);
    if (traits.kind == KIND_LOOKUP)
        return level_value(traits, code);
    return (float)((int)code - layout.zero);
}

/* One quad's codes, a byte each, for rows 2 * pair and the next. */
DEVICE uint2 read_codes(int bits, const uint8_t *planes, int quad, int pair)
{
    uint2 codes = make_uint2(0, 0);
    int low = 0;
#pragma unroll
    for (int width = 8; width > 0; width /= 2) {
        if (!(bits & width))
            continue;
        uint2 words = read<uint2>(planes + (quad & (width - 1)) * PANEL * 4 + 8 * pair);
        uint32_t shift = quad & -width, mask = ((1u << width) - 1) * 0x01010101;
        codes.x |= (words.x >> shift & mask) << low;
        codes.y |= (words.y >> shift & mask) << low;
        planes += width * PANEL * 4;
        low += width;
    }
    return codes;
}
