/* layout.h: a panel's layout, as matrix.h defines it, precomputed for the kernels. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

BEGIN_ARGUMENTS

struct layout {
    enum element values, scales;
    int step_bytes;  /* of a step's values */
    int group_shift; /* log2 of a group's columns, or of a step's if there are no groups */
    int group_bytes; /* of one group's scales and offsets, or 0 */
    int block_bytes; /* of one block's scales and offsets, or 0 */
    int offsets, row_scales, zero;
    int table_at, head_bytes;
    int cols, bytes;
};

END_ARGUMENTS

static inline struct layout layout_of(struct encoding encoding, int cols)
{
    struct layout layout = {
        encoding.values,
        encoding.scales,
        (int)element_bytes(encoding.values, STEP * PANEL),
        __builtin_ctz(encoding.group ? (int)encoding.group : (int)STEP),
        (int)panel_group_bytes(encoding),
        (int)panel_block_bytes(encoding),
        encoding.offsets,
        encoding.row_scales,
        encoding.zero,
        (int)panel_table_at(encoding),
        (int)panel_column_at(encoding, 0),
        cols,
        (int)panel_bytes(encoding, cols),
    };
    return layout;
}
