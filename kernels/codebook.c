#include "kernels/matrix.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

_Alignas(64) const uint16_t codebook_entries[CODEBOOK_ENTRIES] = {
#include "kernels/codebook_entries.inc"
    TERNARY_ENTRIES
};

INLINE uint32_t swap_bits(uint32_t word, uint32_t mask, int distance)
{
    uint32_t differing = (word ^ word >> distance) & mask;
    return word ^ differing ^ differing << distance;
}

/* Reorders the signs as codebook.h says. For 28 bits, each nibble is then the XOR of those up to it. */
INLINE uint32_t stored_signs(uint32_t signs, int bits)
{
    signs = swap_bits(swap_bits(signs, 0x0000cccc, 14), 0x00aa00aa, 7);
    for (int distance = 4; bits == 28 && distance < 32; distance *= 2)
        signs ^= signs << distance;
    return signs;
}

struct string {
    uint32_t words[MAX_STRING_WORDS];
    int bits;
};

INLINE void append(struct string *string, uint32_t value, int bits)
{
    uint64_t field = (value & (((uint64_t)1 << bits) - 1)) << string->bits % 32;
    string->words[string->bits / 32] |= (uint32_t)field;
    if (string->bits % 32 + bits > 32)
        string->words[string->bits / 32 + 1] |= field >> 32;
    string->bits += bits;
}

INLINE void pack_row(const struct element_traits *traits, const struct codebook_step *step, int row, uint8_t *to)
{
    const struct codebook_traits *book = &traits->codebook;
    struct string string = { 0 };
    append(&string, stored_signs(step->signs, book->sign_bits), book->sign_bits);
#pragma GCC unroll 2
    for (int i = 0; i <= traits->half_groups; i++)
        append(&string, step->scales[i], book->scale_bits);
#pragma GCC unroll 8
    for (int i = 0; i < STEP / book->entry_cols; i++)
        append(&string, step->indexes[i], book->index_bits);

    int whole = book->step_bits / 32;
#pragma GCC unroll 4
    for (int i = 0; i < whole; i++, to += PANEL * sizeof(uint32_t))
        memcpy(to + row * sizeof(uint32_t), &string.words[i], sizeof(uint32_t));
    uint32_t rest = string.words[whole];
#pragma GCC unroll 2
    for (size_t bytes = 2; bytes > 0; bytes--) {
        if (!(book->step_bits & 8 * bytes))
            continue;
        memcpy(to + row * bytes, &rest, bytes);
        rest >>= 8 * bytes;
        to += PANEL * bytes;
    }
    if (book->step_bits & 4)
        to[row / 2] = (uint8_t)(row % 2 ? to[row / 2] | rest << 4 : rest);
}

void codebook_pack(enum element element, const struct codebook_step *steps, size_t pitch, int rows, uint8_t *to)
{
#define PACK_AS(name, ...)                                            \
    for (int row = 0; element == ELEMENT_##name && row < rows; row++) \
        pack_row(&ELEMENT_TRAITS[ELEMENT_##name], steps + row * pitch, row, to);
    EACH_CODEBOOK(PACK_AS)
}

/* Gathers a row's string from the planes of a step. */
static void read_string(const struct codebook_traits *book, const uint8_t *step, int row, uint8_t *string)
{
    for (int left = book->step_bits, bytes; left >= 8; left -= 8 * bytes, step += PANEL * bytes) {
        bytes = left >= 32 ? 4 : left >= 16 ? 2 : 1;
        string = mempcpy(string, step + row * bytes, bytes);
    }
    if (book->step_bits % 8)
        *string = step[row / 2] >> row % 2 * 4;
}

static uint32_t take_field(const uint8_t *string, int *at, int bits)
{
    uint64_t window;
    memcpy(&window, string + *at / 8, sizeof window);
    window >>= *at % 8;
    *at += bits;
    return (uint32_t)(window & (((uint64_t)1 << bits) - 1));
}

void codebook_unpack(enum element element, const uint8_t *step, int row, float *values)
{
    const struct element_traits *traits = &ELEMENT_TRAITS[element];
    const struct codebook_traits *book = &traits->codebook;
    uint8_t string[MAX_STRING_WORDS * sizeof(uint32_t) + sizeof(uint64_t)] = { 0 };
    read_string(book, step, row, string);

    int at = 0;
    uint32_t signs = take_field(string, &at, book->sign_bits), scales[2], entry = 0;
    signs = SIGN_WORD(signs, book->sign_bits);
    scales[0] = take_field(string, &at, book->scale_bits);
    scales[1] = traits->half_groups ? take_field(string, &at, book->scale_bits) : scales[0];
    for (int col = 0; col < STEP; col++) {
        if (book->index_bits && col % book->entry_cols == 0)
            entry = codebook_entries[book->first + take_field(string, &at, book->index_bits)];
        unsigned code = ENTRY_CODE(entry, book->entry_cols, col % book->entry_cols);
        unsigned sign = signs >> (col % 4 * 8 + col % 8 / 4 * 4 + col / 8) & 1;
        values[col] = (float)(2 * scales[2 * col >= STEP] + 1) * traits->unit *
                      ((float)traits->levels[0][8 * sign + code] - traits->zero);
    }
}
