/* codebook.cuh: reads the steps of a codebook encoding; see kernels/codebook.h. */
#pragma once

#include "kernels/cuda/matmul/layout.cuh"

/* One row's step. */
struct bit_string {
    uint64_t low, high;
};

DEVICE void put_bits(bit_string &string, int at, uint64_t bits)
{
    string.low |= at < 64 ? bits << at : 0;
    string.high |= at < 64 ? 0 : bits << (at - 64);
}

DEVICE uint64_t bits_from(const bit_string &string, int at)
{
    return at >= 64 ? string.high >> (at - 64) : at ? string.low >> at | string.high << (64 - at) : string.low;
}

DEVICE uint32_t low_bits(uint64_t bits, int count)
{
    return (uint32_t)(bits & (((uint64_t)1 << count) - 1));
}

/* Reads the strings of rows 2 * pair and the next. */
DEVICE void read_strings(bit_string (&strings)[2], const codebook_traits &book, const uint8_t *planes, int pair)
{
    int at = 0;
    strings[0] = strings[1] = {};
    auto append = [&](int bits, uint32_t first, uint32_t second) {
        put_bits(strings[0], at, first);
        put_bits(strings[1], at, second);
        at += bits;
        planes += PANEL * bits / 8;
    };
#pragma unroll
    for (int word = 0; word < MAX_STRING_WORDS - 1; word++) {
        if (word < book.step_bits / 32) {
            uint2 both = read<uint2>(planes + 8 * pair);
            append(32, both.x, both.y);
        }
    }
#pragma unroll
    for (int bits = 16; bits >= 4; bits /= 2) {
        if (book.step_bits & bits) {
            const uint8_t *own = planes + pair * bits / 4;
            uint32_t both = bits == 16 ? read<uint32_t>(own) : bits == 8 ? read<uint16_t>(own) : *own;
            append(bits, low_bits(both, bits), both >> bits);
        }
    }
}

/* The signs of quad 4 * half + t are bit 2 * half of each byte. */
DEVICE uint32_t quad_signs(const codebook_traits &book, const bit_string &string, int t)
{
    uint32_t field = low_bits(string.low, book.sign_bits);
    return SIGN_WORD(field, book.sign_bits) >> (t % 2 * 4 + t / 2);
}

DEVICE float half_factor(const element_traits &traits, const bit_string &string, int half)
{
    const codebook_traits &book = traits.codebook;
    return (float)(2 * low_bits(bits_from(string, book.sign_bits + (traits.half_groups ? half : 0) * book.scale_bits),
                                book.scale_bits) +
                   1);
}

/* The codes of quad 4 * half + t, without their signs, in the nibbles of an entry for 4 columns. */
DEVICE uint32_t quad_codes(const element_traits &traits, const bit_string &string, int half, int t)
{
    static const uint16_t entries[CODEBOOK_ENTRIES] = { /* the device cannot read the host's table */
#include "kernels/codebook_entries.inc"
                                                        TERNARY_ENTRIES
    };
    const codebook_traits &book = traits.codebook;
    bool wide = book.entry_cols == 8;
    int at = book.sign_bits + (1 + traits.half_groups) * book.scale_bits + half * (wide ? 2 : 4) * book.index_bits;
    uint32_t index = low_bits(bits_from(string, at) >> (wide ? t / 2 : t) * book.index_bits, book.index_bits);
    uint32_t entry = book.index_bits ? entries[book.first + index] : 0;
    return wide ? entry >> t % 2 * 2 & 0x3333 : entry;
}
