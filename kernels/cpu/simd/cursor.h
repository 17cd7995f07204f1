/* cursor.h: reads a panel of codes one step at a time. `parts` is the number of groups in a step, 1 or 2. It and
 * `codes` are constants wherever these functions are inlined. */
#pragma once

#include "kernels/cpu/simd/codebook.h"
#include "kernels/cpu/simd/limbs.h"
#include "kernels/cpu/simd/scales.h"

/* A position in a panel, with the scales that are in force there. */
struct cursor {
    struct encoding encoding;
    const char *at;
    const struct code_table *table;
    struct group rows[STRIPS];
    floats offset_units[STRIPS];
    struct group groups[2][STRIPS]; /* of each part of the step */
};

/* Sets what a strip's next scales and offsets are multiplied by. */
INLINE void set_units(enum element codes, struct cursor *cursor, int strip, floats scale, floats offset)
{
    scale *= limbs_of(codes).unit;
    cursor->rows[strip] = (struct group){ scale, scale * -(limbs_of(codes).zero + (float)cursor->encoding.zero) };
    cursor->offset_units[strip] = offset;
}

INLINE void load_block(enum element codes, struct cursor *cursor)
{
    UNROLLED
    for (int s = 0; s < STRIPS; s++)
        set_units(codes, cursor, s, load_scales(ELEMENT_F16, cursor->at, s),
                  cursor->encoding.offsets ? load_offsets(ELEMENT_F16, cursor->at, s) : splat(0));
    cursor->at += panel_block_bytes(cursor->encoding);
}

INLINE void load_group_of(enum element scales, struct cursor *cursor, struct group *groups)
{
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        floats scale = load_scales(scales, cursor->at, s);
        groups[s] = (struct group){ scale * cursor->rows[s].scale, scale * cursor->rows[s].shift };
        if (cursor->encoding.offsets)
            groups[s].shift = fused(load_offsets(scales, cursor->at, s), cursor->offset_units[s], groups[s].shift);
    }
    cursor->at += element_bytes(scales, cursor->encoding.offsets && scales != ELEMENT_NIBBLES ? 2 * PANEL : PANEL);
}

INLINE bool may_have_scales(enum element codes, enum element scales)
{
    return ELEMENT_TRAITS[codes].scales >> scales & 1;
}

/* Each branch is compiled for one type of scale, and only for the codes whose traits allow that type. */
INLINE void load_group(enum element codes, struct cursor *cursor, struct group *groups)
{
    enum element scales = cursor->encoding.scales;
    if (may_have_scales(codes, ELEMENT_E8M0) && scales == ELEMENT_E8M0)
        load_group_of(ELEMENT_E8M0, cursor, groups);
    else if (may_have_scales(codes, ELEMENT_E4M3) && scales == ELEMENT_E4M3)
        load_group_of(ELEMENT_E4M3, cursor, groups);
    else if (may_have_scales(codes, ELEMENT_BF16) && scales == ELEMENT_BF16)
        load_group_of(ELEMENT_BF16, cursor, groups);
    else if (may_have_scales(codes, ELEMENT_F16) && scales == ELEMENT_F16)
        load_group_of(ELEMENT_F16, cursor, groups);
    else if (may_have_scales(codes, ELEMENT_INT8) && scales == ELEMENT_INT8)
        load_group_of(ELEMENT_INT8, cursor, groups);
    else if (may_have_scales(codes, ELEMENT_NIBBLES) && scales == ELEMENT_NIBBLES)
        load_group_of(ELEMENT_NIBBLES, cursor, groups);
    else
        load_group_of(ELEMENT_F32, cursor, groups);
}

/* `col` must be the start of a line. */
INLINE void start_cursor(enum element codes, struct cursor *cursor, struct encoding encoding, const char *panel,
                         int col)
{
    encoding.offsets &= ELEMENT_TRAITS[codes].kind == KIND_UINT; /* lets the compiler drop offsets */
    cursor->encoding = encoding;
    cursor->at = panel + panel_column_at(encoding, col);
    cursor->table = (const struct code_table *)(panel + panel_table_at(encoding));
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        floats scale = load_row_scales(encoding, panel, s);
        set_units(codes, cursor, s, scale, scale);
        cursor->groups[0][s] = cursor->rows[s];
    }
}

/* A codebook's group scale is the unit of the scales in its steps. */
INLINE void enter_codebook_step(enum element codes, int parts, struct cursor *cursor, int col,
                                struct expanded_step *expanded)
{
    if (!(col & (cursor->encoding.group - 1))) {
        UNROLLED
        for (int s = 0; s < STRIPS; s++)
            set_units(codes, cursor, s, load_scales(ELEMENT_F16, cursor->at, s), splat(0));
        cursor->at += element_bytes(ELEMENT_F16, PANEL);
    }
    UNROLLED
    for (int s = 0; s < STRIPS; s++) {
        expand_step(codes, cursor->at, s, &expanded[s]);
        UNROLLED
        for (int part = 0; part < parts; part++)
            cursor->groups[part][s] = (struct group){ expanded[s].factors[part] * cursor->rows[s].scale,
                                                      expanded[s].factors[part] * cursor->rows[s].shift };
    }
}

/* Loads the scales that begin in the step at this column, and moves on to its codes. Only a codebook uses `expanded`,
 * which has an element for each strip. */
INLINE void enter_step(enum element codes, int parts, struct cursor *cursor, int col, struct expanded_step *expanded)
{
    if (element_has_codebook(codes)) {
        enter_codebook_step(codes, parts, cursor, col, expanded);
        return;
    }
    if (may_have_scales(codes, ELEMENT_INT8) && encoding_has_blocks(cursor->encoding) && col % BLOCK == 0)
        load_block(codes, cursor);
    if (cursor->encoding.group && !(col & (cursor->encoding.group - 1)))
        load_group(codes, cursor, cursor->groups[0]);
    if (parts == 2)
        load_group(codes, cursor, cursor->groups[1]);
}

INLINE words read_limb(enum element codes, const struct cursor *cursor, const struct expanded_step *expanded, int strip,
                       int quad, int limb)
{
    words bytes = element_has_codebook(codes)
                      ? expanded_quad(codes, &expanded[strip], quad)
                      : gather_planes(element_bits(codes), cursor->at + strip * sizeof(words), quad);
    return limb_of(codes, bytes, limb, cursor->table);
}
