/* codebook.h: expands a strip's step of a codebook encoding into lookup codes. `codes` is a constant wherever these
 * functions are inlined, and so is the place of each field. */
#pragma once

#include "kernels/cpu/simd/vector.h"

struct expanded_step {
    words runs[STEP / 8]; /* the codes of 8 columns each, in an entry's order */
    floats factors[2];    /* of each half of the step */
};

INLINE words load_nibbles(const char *plane, int strip)
{
    uint32_t halves[2];
    words rows = { 0 };
    memcpy(halves, plane, sizeof halves);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        rows[i] = strip * LANES + i;
    words late = -(rows / 8);
    return ((halves[0] & ~late) | (halves[1] & late)) >> rows % 8 * 4 & 15;
}

INLINE void load_strings(int bits, const char *planes, int strip, words *strings)
{
    UNROLLED
    for (int i = 0; i < bits / 32; i++, planes += PANEL * sizeof(uint32_t))
        strings[i] = (words)load(planes + strip * sizeof(words));
    words rest = bits & 16 ? load_u16(planes + strip * LANES * 2) : (words){ 0 };
    planes += (bits & 16) * PANEL / 8;
    if (bits & 8)
        rest |= load_u8(planes + strip * LANES) << (bits & 16);
    planes += (bits & 8) * PANEL / 8;
    if (bits & 4)
        rest |= load_nibbles(planes, strip) << (bits & 24);
    strings[bits / 32] = rest;
}

INLINE words take_field(const words *strings, int *at, int bits)
{
    int word = *at / 32, shift = *at % 32;
    *at += bits;
    words field = strings[word] >> shift;
    if (shift + bits > 32)
        field |= strings[word + 1] << (32 - shift);
    return field & (uint32_t)(((uint64_t)1 << bits) - 1);
}

INLINE void expand_step(enum element codes, const char *planes, int strip, struct expanded_step *step)
{
    const struct codebook_traits book = ELEMENT_TRAITS[codes].codebook;
    words strings[MAX_STRING_WORDS];
    load_strings(book.step_bits, planes, strip, strings);
    int at = 0, entries = book.index_bits ? 8 / book.entry_cols : 0; /* in a run */
    words signs = take_field(strings, &at, book.sign_bits);
    signs = SIGN_WORD(signs, book.sign_bits);
    UNROLLED
    for (int half = 0; half <= ELEMENT_TRAITS[codes].half_groups; half++)
        step->factors[half] =
            __builtin_convertvector((ints)(2 * take_field(strings, &at, book.scale_bits) + 1), floats);
    UNROLLED
    for (int run = 0; run < STEP / 8; run++) {
        step->runs[run] = signs << (3 - run) & 0x88888888;
        UNROLLED
        for (int i = 0; i < entries; i++)
            step->runs[run] |= gather(codebook_entries + book.first, take_field(strings, &at, book.index_bits))
                               << 4 * i;
    }
}
