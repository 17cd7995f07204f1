#include "checkpoint/unpacked.h"

struct row_sizes unpacked_row_sizes(struct encoding encoding, int cols, bool spread)
{
    size_t scales = encoding.group ? element_bytes(encoding.scales, howmany(cols, encoding.group)) : 0;
    size_t blocks = encoding_has_blocks(encoding) ? element_bytes(ELEMENT_F16, howmany(cols, BLOCK)) : 0;
    return (struct row_sizes){ unpacked_value_bytes(encoding.values, cols, spread),
                               scales,
                               encoding_has_offsets_apart(encoding) ? scales : 0,
                               encoding.row_scales ? sizeof(float) : 0,
                               blocks,
                               encoding.offsets ? blocks : 0,
                               spread };
}

size_t unpacked_row_bytes(struct row_sizes row)
{
    return row.values + row.scales + row.offsets + row.row_scales + row.block_scales + row.block_offsets;
}

struct unpacked unpacked_alloc(struct scratch *scratch, struct row_sizes row, size_t rows)
{
    rows = roundup(rows, sizeof(float)); /* which keeps each array aligned */
    char *values = scratch_reserve(scratch, rows * unpacked_row_bytes(row)), *scales = values + rows * row.values;
    char *offsets = scales + rows * row.scales, *row_scales = offsets + rows * row.offsets;
    char *blocks = row_scales + rows * row.row_scales;
    return (struct unpacked){
        values, scales, offsets, (float *)row_scales, NULL, blocks, blocks + rows * row.block_scales, row.spread
    };
}

struct unpacked unpacked_from_row(struct unpacked unpacked, struct row_sizes row, size_t first)
{
    unpacked.values = (char *)unpacked.values + first * row.values;
    unpacked.scales = (char *)unpacked.scales + first * row.scales;
    unpacked.offsets = (char *)unpacked.offsets + first * row.offsets;
    unpacked.row_scales += row.row_scales ? first : 0;
    unpacked.block_scales = (char *)unpacked.block_scales + first * row.block_scales;
    unpacked.block_offsets = (char *)unpacked.block_offsets + first * row.block_offsets;
    return unpacked;
}

static void copy(void *to, const void *from, size_t size)
{
    if (size) /* or else there is no such array */
        memcpy(to, from, size);
}

void unpacked_copy_rows(struct unpacked to, struct unpacked from, struct row_sizes row, size_t count)
{
    copy(to.values, from.values, count * row.values);
    copy(to.scales, from.scales, count * row.scales);
    copy(to.offsets, from.offsets, count * row.offsets);
    copy(to.row_scales, from.row_scales, count * row.row_scales);
    copy(to.block_scales, from.block_scales, count * row.block_scales);
    copy(to.block_offsets, from.block_offsets, count * row.block_offsets);
}
