/* Rows as checkpoints store them, to panels. This has to outrun a disk. */
#include "kernels/matrix.h"

#include <math.h>
#include <string.h>

/* With constant arguments, so that each memcpy is one move and each loop over planes unrolls. */
#define INLINE static inline __attribute__((always_inline))

typedef uint64_t octets __attribute__((vector_size(16))); /* two quads of bytes in each element */
typedef uint32_t quads __attribute__((vector_size(16)));

/* Transposes `size` bytes of some rows in units of `unit`. */
INLINE void interleave(const char *plain, size_t row_bytes, size_t size, int rows, size_t unit, char *to)
{
    size_t whole = size / unit * unit;
    for (size_t at = 0; at < whole; at += unit) {
#pragma GCC unroll 16
        for (int row = 0; row < rows; row++)
            memcpy(to + at * PANEL + row * unit, plain + row * row_bytes + at, unit);
    }
    for (int row = 0; row < rows && whole < size; row++)
        memcpy(to + whole * PANEL + row * unit, plain + row * row_bytes + whole, size - whole);
}

/* Sixteen codes, from a stream of bits to a byte each. Reads up to six bytes past them. */
INLINE quads spread(const char *stream, int bits)
{
    uint64_t first, second;
    memcpy(&first, stream, sizeof first);
    memcpy(&second, stream + bits, sizeof second);
    octets codes = { first, second };
#pragma GCC unroll 3
    for (int count = 4; count > 0 && bits < 8; count /= 2) {
        uint64_t mask =
            (((uint64_t)1 << count * bits) - 1) * (count == 4 ? 1 : UINT64_MAX / ((1ull << 16 * count) - 1));
        codes = (codes & mask) | (codes >> count * bits & mask) << 8 * count;
    }
    return (quads)codes;
}

/* One row's 32 codes into its lane of each plane. */
INLINE void fill_planes(const char *stream, int bits, char *lane)
{
    const quads halves[2] = { spread(stream, bits), spread(stream + 2 * bits, bits) };
    int low = 0;
#pragma GCC unroll 4
    for (int width = 8; width > 0; width /= 2) {
        if (!(bits & width))
            continue;
        uint32_t mask = 0x01010101u * ((1u << width) - 1), words[QUADS] = { 0 };
        quads first = halves[0] >> low & mask, second = halves[1] >> low & mask, both = first | second << 4;
#pragma GCC unroll 4
        for (int quad = 0; quad < QUADS / 2; quad++) {
            words[quad % width] |= (width == 8 ? first : both)[quad] << quad / width * width;
            words[quad + QUADS / 2] = second[quad];
        }
#pragma GCC unroll 8
        for (int run = 0; run < width; run++, lane += PANEL * sizeof *words)
            memcpy(lane, &words[run], sizeof *words);
        low += width;
    }
}

/* Up to 16 rows of a plain matrix. */
struct part {
    struct encoding encoding;
    const struct plain *plain;
    int first, rows, cols;
};

static void pack_head(const struct part *part, char *panel)
{
    if (part->encoding.row_scales)
        memcpy(panel, part->plain->row_scales + part->first, part->rows * sizeof(float));
    if (part->encoding.values != ELEMENT_TABLE4)
        return;
    struct code_table table;
    for (int i = 0; i < 16; i++) {
        long whole = lrintf(TABLE_UNIT * (1 + (table.values[i] = part->plain->table[i])));
        table.digits[0][i] = (uint8_t)(whole % 128);
        table.digits[1][i] = (uint8_t)(whole / 128);
    }
    memcpy(panel + panel_table_at(part->encoding), &table, sizeof table);
}

/* Scales, or offsets, of `unit` bytes. */
INLINE void pack_per_group(const struct part *part, const char *from, size_t unit, char *panel)
{
    struct encoding encoding = part->encoding;
    size_t groups = howmany(part->cols, encoding.group);
    from += part->first * groups * unit;
    for (int col = 0; col < part->cols; col += encoding.group, from += unit) {
        char *to = panel + panel_column_at(encoding, col & -STEP) + (col % STEP ? panel_group_bytes(encoding) : 0);
        interleave(from, groups * unit, unit, part->rows, unit, to);
    }
}

INLINE void pack_groups(const struct part *part, size_t unit, char *panel)
{
    pack_per_group(part, part->plain->scales, unit, panel);
    if (part->encoding.offsets)
        pack_per_group(part, part->plain->offsets, unit, panel + PANEL * unit);
}

INLINE void pack_steps(const struct part *part, int bits, char *panel)
{
    size_t row_bytes = element_bytes(part->encoding.values, part->cols), size = STEP / 8 * (size_t)bits;
    const char *rows = (const char *)part->plain->values + part->first * row_bytes;
    for (int col = 0; col < part->cols; col += STEP) {
        size_t at = col / STEP * size, left = row_bytes - at;
        char *to = panel + panel_column_at(part->encoding, col + STEP) - PANEL * size;
        if (bits == 8 && part->encoding.values == ELEMENT_E4M3) {
            interleave(rows + at, row_bytes, MIN(size, left), part->rows, 2, to);
            continue;
        }
        for (int row = 0; row < part->rows; row++) {
            const char *stream = rows + row * row_bytes + at;
            char end[STEP + 8];
            if (left < size + 8)
                stream = memcpy(memset(end, 0, sizeof end), stream, MIN(size, left));
            fill_planes(stream, bits, to + row * sizeof(uint32_t));
        }
    }
}

static void pack_quantized(const struct part *part, char *panel)
{
    pack_head(part, panel);
    int scale_bits = part->encoding.group ? element_bits(part->encoding.scales) : 0;
    if (scale_bits == 8)
        pack_groups(part, 1, panel);
    else if (scale_bits == 16)
        pack_groups(part, 2, panel);
    else if (scale_bits == 32)
        pack_groups(part, 4, panel);
#pragma GCC unroll 8
    for (int bits = 2; bits <= 8; bits++)
        if (bits != 7 && bits == element_bits(part->encoding.values))
            pack_steps(part, bits, panel);
}

void encoding_pack(struct encoding encoding, const struct plain *plain, int rows, int cols, void *panels)
{
    size_t row_bytes = element_bytes(encoding.values, cols), size = panel_bytes(encoding, cols);
    for (int first = 0; first < rows; first += PANEL) {
        struct part part = { encoding, plain, first, MIN(PANEL, rows - first), cols };
        const char *from = (const char *)plain->values + first * row_bytes;
        char *panel = (char *)panels + first / PANEL * size;
        if (part.rows * row_bytes < size)
            memset(panel, 0, size);
        if (!element_is_float(encoding.values))
            pack_quantized(&part, panel);
        else if (encoding.values == ELEMENT_F16)
            interleave(from, row_bytes, row_bytes, part.rows, 2, panel);
        else
            interleave(from, row_bytes, row_bytes, part.rows, 4, panel);
    }
}
