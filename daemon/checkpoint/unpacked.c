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

/* One word of each of a panel's rows. All rows move their codes alike, so the loops over them become vector code. */
typedef uint32_t row_words[PANEL];

static void move_code(const row_words *restrict from, size_t from_bit, row_words *restrict to, size_t to_bit, int bits)
{
    uint32_t codes[PANEL];
    unsigned down = from_bit % 32, up = to_bit % 32;
    from += from_bit / 32;
    to += to_bit / 32;
    for (int i = 0; i < PANEL; i++)
        codes[i] = (from[0][i] >> down | from[1][i] << 1 << (31 - down)) & ((1u << bits) - 1);
    for (int i = 0; i < PANEL; i++)
        to[0][i] |= codes[i] << up;
    for (int i = 0; up + bits > 32 && i < PANEL; i++)
        to[1][i] |= codes[i] >> (32 - up);
}

void unpacked_permute_codes(const struct unpacked *unpacked, int bits, int rows, int cols, struct scratch *scratch)
{
    size_t row_bytes = howmany((size_t)cols * bits, 8), words = row_bytes / sizeof(uint32_t) + 2;
    size_t size = words * (2 * sizeof(row_words) + sizeof(uint32_t));
    row_words *from = memset(scratch_reserve(scratch, size), 0, size), *to = from + words;
    uint32_t *line = (uint32_t *)(to + words);
    for (int first = 0; first < rows; first += PANEL) {
        char *values = (char *)unpacked->values + first * row_bytes;
        int count = MIN(PANEL, rows - first);
        for (int i = 0; i < count; i++) {
            memcpy(line, values + i * row_bytes, row_bytes);
            for (size_t word = 0; word < words; word++)
                from[word][i] = line[word];
        }
        memset(to, 0, words * sizeof *to);
        for (size_t col = 0; col < (size_t)cols; col++)
            move_code(from, (size_t)unpacked->order[col] * bits, to, col * bits, bits);
        for (int i = 0; i < count; i++) {
            for (size_t word = 0; word < words; word++)
                line[word] = to[word][i];
            memcpy(values + i * row_bytes, line, row_bytes);
        }
    }
}
