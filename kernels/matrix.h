/* matrix.h: the packed encodings, which are the only form in which a backend sees weights.
 *
 * A matrix is a run of panels of 16 rows, the last padded with zeros. A panel is one sequential stream in which each
 * vector lane belongs to one row, so a product needs no horizontal sums.
 *
 *   F32, F16   for each column, that column's 16 values
 *   BF16       for each pair of columns, 16 words: the even column in the low half, the odd one in the high half
 *
 * A quantized panel has a head: 16 row scales in F32, then a struct code_table, each if the encoding has one. Steps of
 * 32 columns follow, the last padded with zeros. A step has 16 scales and then 16 offsets in F16 if a block begins in
 * it, the same in their own element for each group that does, and then its values:
 *
 *   E4M3       for each pair of columns, 16 half-words: the even column in the low byte
 *   codes      planes of 8, 4, 2 and 1 bits, as many as make up the code, the widest first and holding the lowest bits.
 *              A plane of p bits is p runs of 16 words, one word to a row. Each byte of a word belongs to one column of
 *              a quad, and quad q lies in run q % p, at bit p * (q / p) of those bytes.
 *   codebooks  see codebook.h
 *
 * GPTQ's act-order scatters each group's columns along the row. Such a matrix is packed with its columns sorted by
 * group, and their order follows its last panel. A matmul gathers its input in that order.
 */
#pragma once

#include "kernels/codebook.h"

#include <sys/param.h>

enum { PANEL = 16, STEP = 32, QUADS = STEP / 4, MAX_GROUP = 512, BLOCK = 256 };

/* weight = row scale * (group scale * (value - zero) + group offset), with whichever of these the encoding has. Integer
 * scales and offsets are multiples of an F16 that a BLOCK of columns shares, as in llama.cpp's K-quants; such a matrix
 * has no row scales, and groups of at most a step. A codebook has no row scales either, and groups of 128 or more. */
struct encoding {
    enum element values;
    enum element scales; /* of groups and offsets; element_traits lists those that a code allows */
    uint16_t group;      /* columns: a power of two up to MAX_GROUP, or 0; 16 needs `half_groups` */
    uint8_t zero;        /* only for unsigned integer codes */
    bool offsets;        /* only for unsigned integer codes */
    bool row_scales;
    bool permuted; /* act-order; only for unsigned integer codes */
};

static inline bool encoding_equal(struct encoding a, struct encoding b)
{
    return a.values == b.values && a.scales == b.scales && a.group == b.group && a.zero == b.zero &&
           a.offsets == b.offsets && a.row_scales == b.row_scales && a.permuted == b.permuted;
}

static inline bool encoding_has_blocks(struct encoding encoding)
{
    return encoding.scales >= ELEMENT_INT8;
}

/* Whether groups have offsets that are not packed in with their scales. */
static inline bool encoding_has_offsets_apart(struct encoding encoding)
{
    return encoding.offsets && encoding.scales != ELEMENT_NIBBLES;
}

/* The values of TABLE4 codes. For the integer kernels, 128 * limbs[1] + limbs[0] = round(TABLE_UNIT * (1 + value)). */
struct code_table {
    float values[16];
    uint8_t limbs[2][16];
};

/* An address in a backend's memory. Only that backend may dereference it. */
struct devmem;

static inline struct devmem *devmem_at(struct devmem *base, size_t offset)
{
    return (struct devmem *)((char *)base + offset);
}

struct matrix {
    struct encoding encoding;
    int rows, cols;
    struct devmem *panels;
    struct devmem *bias; /* F32 [rows], or NULL */
};

/* Where a quantized panel's table starts. */
static inline size_t panel_table_at(struct encoding encoding)
{
    return encoding.row_scales ? PANEL * sizeof(float) : 0;
}

/* The size of one group's scales and offsets. */
static inline size_t panel_group_bytes(struct encoding encoding)
{
    return encoding.group ? element_bytes(encoding.scales, encoding_has_offsets_apart(encoding) ? 2 * PANEL : PANEL)
                          : 0;
}

/* The size of one block's scales and offsets. */
static inline size_t panel_block_bytes(struct encoding encoding)
{
    return encoding_has_blocks(encoding) ? element_bytes(ELEMENT_F16, encoding.offsets ? 2 * PANEL : PANEL) : 0;
}

/* The offset of a column in its panel. The column must be even for floats, and otherwise the first of a step. */
static inline size_t panel_column_at(struct encoding encoding, int col)
{
    size_t values = element_bytes(encoding.values, (size_t)col * PANEL);
    if (element_is_float(encoding.values))
        return values;
    size_t head = panel_table_at(encoding) + (encoding.values == ELEMENT_TABLE4 ? sizeof(struct code_table) : 0);
    size_t groups = encoding.group ? (col + encoding.group - 1) >> __builtin_ctz(encoding.group) : 0;
    return head + howmany((size_t)col, BLOCK) * panel_block_bytes(encoding) + groups * panel_group_bytes(encoding) +
           values;
}

static inline size_t panel_bytes(struct encoding encoding, int cols)
{
    int unit = encoding.values == ELEMENT_F32 ? 1 : element_is_float(encoding.values) ? 2 : STEP;
    return roundup(panel_column_at(encoding, (cols + unit - 1) & -unit), 64);
}

/* The size of the order that follows a permuted matrix's panels. */
static inline size_t encoding_order_bytes(struct encoding encoding, int cols)
{
    return encoding.permuted ? roundup(cols * sizeof(int32_t), 64) : 0;
}

/* Bytes once packed: a multiple of 64. */
static inline size_t encoding_packed_bytes(struct encoding encoding, int rows, int cols)
{
    return howmany((size_t)rows, PANEL) * panel_bytes(encoding, cols) + encoding_order_bytes(encoding, cols);
}

/* NULL unless the matrix is permuted, and then int32_t [cols]: packed column i is the model's column order[i]. */
static inline struct devmem *matrix_order(const struct matrix *matrix)
{
    if (!matrix->encoding.permuted)
        return NULL;
    return devmem_at(matrix->panels,
                     howmany((size_t)matrix->rows, PANEL) * panel_bytes(matrix->encoding, matrix->cols));
}

/* A matrix before packing, row by row, in host memory. Each row of values starts at a byte, lowest bit first. With
 * a codebook, a row is an array of struct codebook_step. */
struct unpacked {
    void *values;
    void *scales, *offsets; /* one for each group of each row */
    float *row_scales;
    float *table; /* [16] */
    void *block_scales, *block_offsets;
    bool spread;          /* each code has a byte to itself, and rows are whole steps */
    const int32_t *order; /* [cols], if the encoding is permuted; the values are in this order already */
};

static inline size_t unpacked_value_bytes(enum element element, size_t cols, bool spread)
{
    if (element_has_codebook(element))
        return howmany(cols, STEP) * sizeof(struct codebook_step);
    return spread ? cols : element_bytes(element, cols);
}

/* Packs a matrix into host memory, without loss. */
void encoding_pack(struct encoding encoding, const struct unpacked *unpacked, int rows, int cols, void *panels);

/* Reads one row of a matrix in host memory as F32. This defines the layout, and the reference kernels use it. */
void matrix_unpack_row(const struct matrix *matrix, int row, float *out);
