/* unpacked.h: allocates the arrays of a struct unpacked, and copies and permutes its rows. */
#pragma once

#include "checkpoint/storage.h"

/* The bytes that one row takes in each array. */
struct row_sizes {
    size_t values, scales, offsets, row_scales, block_scales, block_offsets;
    bool spread;
};

struct row_sizes unpacked_row_sizes(struct encoding encoding, int cols, bool spread);
size_t unpacked_row_bytes(struct row_sizes row);

/* Takes one allocation for all of the arrays. */
struct unpacked unpacked_alloc(struct scratch *scratch, struct row_sizes row, size_t rows);

struct unpacked unpacked_from_row(struct unpacked unpacked, struct row_sizes row, size_t first);
void unpacked_copy_rows(struct unpacked to, struct unpacked from, struct row_sizes row, size_t count);

/* Moves each row's codes, of so many bits, into the unpacked's `order`. */
void unpacked_permute_codes(const struct unpacked *unpacked, int bits, int rows, int cols, struct scratch *scratch);
