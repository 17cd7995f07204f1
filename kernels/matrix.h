/* matrix.h: the packed encodings, which are the only form in which a backend sees weights.
 *
 * A matrix is a run of panels of 16 rows, the last padded with zeros. A panel is one sequential stream in which each
 * vector lane belongs to one row, so a product needs no horizontal sums:
 *
 *   F32, F16   for each column, that column's 16 values
 *   BF16       for each pair of columns, 16 words: the even column in the low half, the odd one in the high half
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PANEL = 16 };

enum encoding { ENCODING_F32, ENCODING_F16, ENCODING_BF16, ENCODING_COUNT };

/* An address in a backend's memory. Only that backend may follow it. */
struct devmem;

static inline struct devmem *devmem_at(struct devmem *base, size_t offset)
{
    return (struct devmem *)((char *)base + offset);
}

struct matrix {
    enum encoding encoding;
    int rows, cols;
    struct devmem *panels;
    struct devmem *bias; /* F32 [rows], or NULL */
};

const char *encoding_name(enum encoding encoding);

/* Bytes that `count` values take before packing. */
size_t encoding_plain_bytes(enum encoding encoding, size_t count);

/* Bytes once packed: a multiple of 64. */
size_t encoding_packed_bytes(enum encoding encoding, int rows, int cols);

/* The rest work on host memory. */

/* Packs row-major values without loss. */
void encoding_pack(enum encoding encoding, const void *plain, int rows, int cols, void *panels);

/* Plain values as F32. */
void encoding_widen(enum encoding encoding, const void *plain, size_t count, float *out);

/* One row of packed panels as F32: the definition of the layout, which the reference kernels use. */
void encoding_unpack_row(enum encoding encoding, const void *panels, int cols, int row, float *out);

float f16_to_float(uint16_t bits);

/* To the nearest, with ties to even. What is too large becomes the largest finite value. */
uint16_t f16_from_float(float value);
