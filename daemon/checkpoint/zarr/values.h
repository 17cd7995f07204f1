/* values.h: what unpacking does to an array's values. */
#pragma once

#include "checkpoint/zarr/zarr.h"

enum { MXFP4_BLOCK = 32 };

/* to[c][r] = from[r][c], where a row of `from` is `stride` values after the one before. */
void values_transpose(int item_size, const void *from, size_t stride, size_t rows, size_t cols, void *to);

/* Packs blocks of 32 values as MXFP4: 16 bytes of E2M1 codes, the low nibble first, and a scale s for 2^(s - 127).
 * Gives up, with false, at the first block that this would change by so much as a bit. */
bool values_pack_mxfp4(enum zarr_type type, const void *values, size_t blocks, uint8_t *codes, uint8_t *scales);
