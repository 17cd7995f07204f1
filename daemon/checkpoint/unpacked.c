#include "checkpoint/unpacked.h"

struct widths plain_widths(struct encoding encoding, int cols, bool spread)
{
    size_t scales = encoding.group ? element_bytes(encoding.scales, howmany(cols, encoding.group)) : 0;
    size_t blocks = encoding_has_blocks(encoding) ? element_bytes(ELEMENT_F16, howmany(cols, BLOCK)) : 0;
    return (struct widths){ spread ? (size_t)cols : element_bytes(encoding.values, cols),
                            scales,
                            encoding_has_offsets_apart(encoding) ? scales : 0,
                            encoding.row_scales ? sizeof(float) : 0,
                            blocks,
                            encoding.offsets ? blocks : 0,
                            spread };
}

size_t plain_row_bytes(struct widths row)
{
    return row.values + row.scales + row.offsets + row.row_scales + row.block_scales + row.block_offsets;
}

struct unpacked plain_in(struct room *room, struct widths row, size_t rows)
{
    rows = roundup(rows, sizeof(float)); /* which keeps each array aligned */
    char *values = room_for(room, rows * plain_row_bytes(row)), *scales = values + rows * row.values;
    char *offsets = scales + rows * row.scales, *row_scales = offsets + rows * row.offsets;
    char *blocks = row_scales + rows * row.row_scales;
    return (struct unpacked){
        values, scales, offsets, (float *)row_scales, NULL, blocks, blocks + rows * row.block_scales, row.spread
    };
}

struct unpacked plain_from_row(struct unpacked plain, struct widths row, size_t first)
{
    plain.values = (char *)plain.values + first * row.values;
    plain.scales = (char *)plain.scales + first * row.scales;
    plain.offsets = (char *)plain.offsets + first * row.offsets;
    plain.row_scales += row.row_scales ? first : 0;
    plain.block_scales = (char *)plain.block_scales + first * row.block_scales;
    plain.block_offsets = (char *)plain.block_offsets + first * row.block_offsets;
    return plain;
}

static void copy(void *to, const void *from, size_t size)
{
    if (size) /* or else there is no such array */
        memcpy(to, from, size);
}

void plain_copy_rows(struct unpacked to, struct unpacked from, struct widths row, size_t count)
{
    copy(to.values, from.values, count * row.values);
    copy(to.scales, from.scales, count * row.scales);
    copy(to.offsets, from.offsets, count * row.offsets);
    copy(to.row_scales, from.row_scales, count * row.row_scales);
    copy(to.block_scales, from.block_scales, count * row.block_scales);
    copy(to.block_offsets, from.block_offsets, count * row.block_offsets);
}
