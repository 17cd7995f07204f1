/* codebook.h: the encodings in which an index stands for the codes of 4 or 8 columns, as in llama.cpp's IQ types.
 *
 * An entry of a codebook has 16 bits, whose nibbles are the codes of columns 0, 2, 1 and 3. An entry for 8 columns has
 * codes of two bits, with the later four columns in the upper half of each nibble. A sign becomes a code's fourth bit,
 * and the code then indexes the element's levels, as any lookup code does.
 *
 * A row's step is one string of bits: its signs, its scales and then its indexes. A scale s multiplies the step, or
 * half of it, by 2 s + 1. The signs make up a word, with column 8 r + 4 h + j at bit 8 j + 4 h + r. The string holds
 * that word in one of these forms:
 *
 *   32 bits   as it is
 *   28 bits   as y, where the word is y ^ y << 4; that can hold any signs with an even count in each 8 columns
 *   4 or 1    as the bits that the word repeats
 *
 * In a panel, the strings of a step are cut into planes of 32 bits, and the rest into planes of 16, 8 and 4. Each plane
 * has the 16 rows in turn. */
#pragma once

#include "kernels/element.h"

enum { MAX_STRING_WORDS = 4 };

/* The code of one column of an entry for `cols` columns. */
#define ENTRY_CODE(entry, cols, col) \
    ((entry) >> ((col) % 2 * 8 + (col) / 2 % 2 * 4 + (col) / 4 * 2) & ((cols) == 8 ? 3 : 7))

/* The word of signs, from the field of a string. It serves for vectors too. */
#define SIGN_WORD(field, bits) \
    ((bits) == 28 ? (field) ^ (field) << 4 : (bits) == 4 ? (field)*0x11111111u : (bits) == 1 ? -(field) : (field))

/* A row's step before packing. Packing ignores the bits that an element has no room for. */
struct codebook_step {
    uint16_t indexes[8];
    uint32_t signs; /* bit c is for column c */
    uint8_t scales[2];
};

/* TQ1_0's codebook is every choice of 8 codes from 0 to 2. Column c is digit c of the index, in base 3. */
// clang-format off
#define TERNARY_1(x) (x), (x) + 0x1, (x) + 0x2
#define TERNARY_2(x) TERNARY_1(x), TERNARY_1((x) + 0x100),  TERNARY_1((x) + 0x200)
#define TERNARY_3(x) TERNARY_2(x), TERNARY_2((x) + 0x10),   TERNARY_2((x) + 0x20)
#define TERNARY_4(x) TERNARY_3(x), TERNARY_3((x) + 0x1000), TERNARY_3((x) + 0x2000)
#define TERNARY_5(x) TERNARY_4(x), TERNARY_4((x) + 0x4),    TERNARY_4((x) + 0x8)
#define TERNARY_6(x) TERNARY_5(x), TERNARY_5((x) + 0x400),  TERNARY_5((x) + 0x800)
#define TERNARY_7(x) TERNARY_6(x), TERNARY_6((x) + 0x40),   TERNARY_6((x) + 0x80)
#define TERNARY_ENTRIES TERNARY_7(0), TERNARY_7(0x4000), TERNARY_7(0x8000)
// clang-format on

/* All the codebooks: codebook_entries.inc, then TERNARY_ENTRIES, then zeros for the indexes that TQ1_0 leaves unused.
 */
enum { CODEBOOK_ENTRIES = TERNARY_AT + (1 << 13) + 1 }; /* one more, since a kernel may read a word at any entry */
extern const uint16_t codebook_entries[CODEBOOK_ENTRIES];

/* Writes one step of a panel's first `rows` rows, whose steps are `pitch` apart. The other rows are left as zeros. */
void codebook_pack(enum element element, const struct codebook_step *steps, size_t pitch, int rows, uint8_t *to);

/* Reads one row's values of a packed step, before its group's scale. This is the reference. */
void codebook_unpack(enum element element, const uint8_t *step, int row, float *values);
