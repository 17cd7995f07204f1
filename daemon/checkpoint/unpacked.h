/* unpacked.h: making room for a struct plain, and moving its rows. */
#pragma once

#include "checkpoint/storage.h"

/* The bytes of one row in each of its arrays. */
struct widths {
    size_t values, scales, offsets, row_scales, block_scales, block_offsets;
    bool spread;
};

struct widths plain_widths(struct encoding encoding, int cols, bool spread);
size_t plain_row_bytes(struct widths row);

/* Takes one allocation for all of the arrays. */
struct unpacked plain_in(struct room *room, struct widths row, size_t rows);

struct unpacked plain_from_row(struct unpacked plain, struct widths row, size_t first);
void plain_copy_rows(struct unpacked to, struct unpacked from, struct widths row, size_t count);
