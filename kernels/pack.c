/* Packs rows, as checkpoints store them, into panels. It must be faster than a disk, so it is vectorized. */
#include "kernels/matrix.h"

#include <math.h>
#include <string.h>

/* These functions get constant arguments, so that each memcpy is one move and each loop over planes unrolls. */
#define INLINE static inline __attribute__((always_inline))

typedef uint64_t octets __attribute__((vector_size(16))); /* two quads of bytes in each element */
typedef uint32_t quads __attribute__((vector_size(16)));
typedef uint16_t pairs __attribute__((vector_size(16)));
typedef uint8_t bytes __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (bytes) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) (bytes) __builtin_shuffle((type)(a), (type)(b), (type){ __VA_ARGS__ })
#endif

/* Interleaves a and b in units of 1, 2 or 4 bytes, into two vectors. */
INLINE void zip(bytes a, bytes b, size_t unit, bytes *to)
{
    if (unit == 1) {
        to[0] = SHUFFLE(bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        to[1] = SHUFFLE(bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (unit == 2) {
        to[0] = SHUFFLE(pairs, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        to[1] = SHUFFLE(pairs, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        to[0] = SHUFFLE(quads, a, b, 0, 4, 1, 5);
        to[1] = SHUFFLE(quads, a, b, 2, 6, 3, 7);
    }
}

/* Reorders 32 consecutive 4-bit codes so that byte i holds codes i and i + 16. */
INLINE bytes fold(bytes stream)
{
    bytes codes[2];
    zip(stream & 15, (bytes)((pairs)stream >> 4) & 15, 1, codes);
    return codes[0] | (bytes)((pairs)codes[1] << 4);
}

/* Transposes 16 bytes of each of a panel's rows, a square of units at a time. Each column is `pitch` after the last. */
INLINE void transpose(const char *unpacked, size_t row_bytes, size_t unit, bool folding, char *to, size_t pitch)
{
    size_t side = sizeof(bytes) / unit;
#pragma GCC unroll 4
    for (size_t first = 0; first < PANEL; first += side) {
        bytes square[2][sizeof(bytes)];
        int stage = 0;
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++) {
            memcpy(&square[0][i], unpacked + (first + i) * row_bytes, sizeof(bytes));
            square[0][i] = folding ? fold(square[0][i]) : square[0][i];
        }
#pragma GCC unroll 4
        for (; stage < __builtin_ctzl(side); stage++) {
#pragma GCC unroll 8
            for (size_t i = 0; i < side / 2; i++)
                zip(square[stage % 2][i], square[stage % 2][side / 2 + i], unit, &square[(stage + 1) % 2][2 * i]);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++)
            memcpy(to + i * pitch + first * unit, &square[stage % 2][i], sizeof(bytes));
    }
}

/* Transposes `size` bytes of each of up to PANEL rows. */
INLINE void interleave(const char *unpacked, size_t row_bytes, size_t size, int rows, size_t unit, char *to,
                       size_t pitch)
{
    size_t at = 0;
    for (; rows == PANEL && at + sizeof(bytes) <= size; at += sizeof(bytes), to += sizeof(bytes) / unit * pitch)
        transpose(unpacked + at, row_bytes, unit, false, to, pitch);
    for (; at + unit <= size; at += unit, to += pitch) {
#pragma GCC unroll 16
        for (int row = 0; row < rows; row++)
            memcpy(to + row * unit, unpacked + row * row_bytes + at, unit);
    }
    for (int row = 0; row < rows && at < size; row++)
        memcpy(to + row * unit, unpacked + row * row_bytes + at, size - at);
}

/* Expands 16 codes from a stream of bits to a byte each. Reads up to six bytes past them. */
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

/* Writes one step of four rows into their lanes of each bit plane. */
INLINE void fill_planes(quads halves[2][4], int bits, char *lanes)
{
    bytes codes[QUADS], pairs_of_rows[4]; /* `codes` is by quad, with a row in each word */
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        zip((bytes)halves[half][0], (bytes)halves[half][2], 4, pairs_of_rows);
        zip((bytes)halves[half][1], (bytes)halves[half][3], 4, pairs_of_rows + 2);
        zip(pairs_of_rows[0], pairs_of_rows[2], 4, codes + 4 * half);
        zip(pairs_of_rows[1], pairs_of_rows[3], 4, codes + 4 * half + 2);
    }
    int low = 0;
#pragma GCC unroll 4
    for (int width = 8; width > 0; width /= 2) {
        if (!(bits & width))
            continue;
#pragma GCC unroll 8
        for (int run = 0; run < width; run++, lanes += PANEL * sizeof(uint32_t)) {
            quads words = { 0 };
#pragma GCC unroll 8
            for (int quad = run; quad < QUADS; quad += width)
                words |= ((quads)codes[quad] >> low & 0x01010101u * ((1u << width) - 1)) << (quad - run);
            memcpy(lanes, &words, sizeof words);
        }
        low += width;
    }
}

/* One panel's rows of an unpacked matrix. */
struct part {
    struct encoding encoding;
    const struct unpacked *unpacked;
    int first, rows, cols;
};

static void pack_head(const struct part *part, char *panel)
{
    if (part->encoding.row_scales)
        memcpy(panel, part->unpacked->row_scales + part->first, part->rows * sizeof(float));
    if (part->encoding.values != ELEMENT_TABLE4)
        return;
    struct code_table table;
    for (int i = 0; i < 16; i++) {
        long whole = lrintf(TABLE_UNIT * (1 + (table.values[i] = part->unpacked->table[i])));
        table.limbs[0][i] = (uint8_t)(whole % 128);
        table.limbs[1][i] = (uint8_t)(whole / 128);
    }
    memcpy(panel + panel_table_at(part->encoding), &table, sizeof table);
}

/* Packs scales or offsets, of `unit` bytes for each `width` columns. `at` is where the first go in the panel. */
INLINE void pack_scales(const struct part *part, const char *from, size_t unit, int width, char *at)
{
    struct encoding encoding = part->encoding;
    size_t count = howmany(part->cols, width), first = panel_column_at(encoding, 0);
    from += part->first * count * unit;
    if (width == BLOCK || (width >= STEP && !encoding_has_blocks(encoding))) {
        interleave(from, count * unit, count * unit, part->rows, unit, at, panel_column_at(encoding, width) - first);
        return;
    }
    /* These scales are not evenly spaced in the panel, so they are transposed into a buffer first. */
    for (size_t done = 0; done < count; done += PANEL) {
        char gathered[PANEL][PANEL * sizeof(float)];
        size_t some = MIN(PANEL, count - done);
        interleave(from + done * unit, count * unit, some * unit, part->rows, unit, gathered[0], sizeof *gathered);
        for (int i = 0, col = (int)done * width; i < (int)some; i++, col += width) {
            char *to = at + panel_column_at(encoding, col & -STEP) - first +
                       (col % STEP ? panel_group_bytes(encoding) : 0) -
                       (col % BLOCK < STEP ? 0 : panel_block_bytes(encoding));
            if (part->rows == PANEL)
                memcpy(to, gathered[i], PANEL * unit);
            else
                memcpy(to, gathered[i], part->rows * unit);
        }
    }
}

INLINE void pack_groups(const struct part *part, size_t unit, char *panel)
{
    char *at = panel + panel_column_at(part->encoding, 0) + panel_block_bytes(part->encoding);
    pack_scales(part, part->unpacked->scales, unit, part->encoding.group, at);
    if (encoding_has_offsets_apart(part->encoding))
        pack_scales(part, part->unpacked->offsets, unit, part->encoding.group, at + PANEL * unit);
}

static void pack_blocks(const struct part *part, char *panel)
{
    char *at = panel + panel_column_at(part->encoding, 0);
    pack_scales(part, part->unpacked->block_scales, sizeof(uint16_t), BLOCK, at);
    if (part->encoding.offsets)
        pack_scales(part, part->unpacked->block_offsets, sizeof(uint16_t), BLOCK, at + PANEL * sizeof(uint16_t));
}

/* Packs codes of `bits` bits, each of which takes `stored` bits in the unpacked matrix. */
INLINE void pack_steps(const struct part *part, int bits, int stored, char *panel)
{
    size_t row_bytes = howmany((size_t)part->cols * stored, 8), size = STEP / 8 * (size_t)stored;
    const char *rows = (const char *)part->unpacked->values + part->first * row_bytes;
    for (int col = 0; col < part->cols; col += STEP) {
        size_t at = col / STEP * size, left = row_bytes - at;
        char *to = panel + panel_column_at(part->encoding, col + STEP) - PANEL * STEP / 8 * (size_t)bits;
        if (bits == 8 && part->encoding.values == ELEMENT_E4M3) {
            interleave(rows + at, row_bytes, MIN(size, left), part->rows, 2, to, 2 * (size_t)PANEL);
            continue;
        }
        if (stored == 4 && part->rows == PANEL && left >= size) {
            transpose(rows + at, row_bytes, 4, true, to, 4 * (size_t)PANEL);
            continue;
        }
        for (int first = 0; first < part->rows; first += 4) {
            quads halves[2][4];
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                const char *stream = rows + MIN(first + i, part->rows - 1) * row_bytes + at;
                char end[STEP + 8];
                if (left < size + 8 - stored || first + i >= part->rows)
                    stream = memcpy(memset(end, 0, sizeof end), stream, first + i < part->rows ? MIN(size, left) : 0);
                halves[0][i] = spread(stream, stored);
                halves[1][i] = spread(stream + 2 * stored, stored);
            }
            fill_planes(halves, bits, to + first * sizeof(uint32_t));
        }
    }
}

static void pack_codebook_steps(const struct part *part, char *panel)
{
    enum element element = part->encoding.values;
    size_t pitch = howmany(part->cols, STEP);
    const struct codebook_step *steps = (const struct codebook_step *)part->unpacked->values + part->first * pitch;
    for (int col = 0; col < part->cols; col += STEP) {
        char *to = panel + panel_column_at(part->encoding, col + STEP) - element_bytes(element, STEP * PANEL);
        codebook_pack(element, steps++, pitch, part->rows, (uint8_t *)to);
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
    if (encoding_has_blocks(part->encoding))
        pack_blocks(part, panel);
    if (element_has_codebook(part->encoding.values)) {
        pack_codebook_steps(part, panel);
        return;
    }
#pragma GCC unroll 8
    for (int bits = 2; bits <= 8; bits++) {
        if (bits == 7 || bits != element_bits(part->encoding.values))
            continue;
        if (bits < 8 && part->unpacked->spread)
            pack_steps(part, bits, 8, panel);
        else
            pack_steps(part, bits, bits, panel);
    }
}

void encoding_pack(struct encoding encoding, const struct unpacked *unpacked, int rows, int cols, void *panels)
{
    size_t row_bytes = element_bytes(encoding.values, cols), size = panel_bytes(encoding, cols);
    for (int first = 0; first < rows; first += PANEL) {
        struct part part = { encoding, unpacked, first, MIN(PANEL, rows - first), cols };
        const char *from = (const char *)unpacked->values + first * row_bytes;
        char *panel = (char *)panels + first / PANEL * size;
        size_t padded = part.rows < PANEL || cols % STEP ? size : 64; /* a full panel has padding only at its end */
        memset(panel + size - padded, 0, padded);
        if (!element_is_float(encoding.values))
            pack_quantized(&part, panel);
        else if (encoding.values == ELEMENT_F16)
            interleave(from, row_bytes, row_bytes, part.rows, 2, panel, 2 * (size_t)PANEL);
        else
            interleave(from, row_bytes, row_bytes, part.rows, 4, panel, 4 * (size_t)PANEL);
    }
    struct devmem *order = matrix_order(&(struct matrix){ encoding, rows, cols, panels });
    if (order)
        memcpy(memset(order, 0, encoding_order_bytes(encoding, cols)), unpacked->order, cols * sizeof(int32_t));
}
