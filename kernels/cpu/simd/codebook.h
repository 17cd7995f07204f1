/* codebook.h: expands a strip's step of a codebook encoding into lookup codes. `codes` is a constant wherever these
 * functions are inlined, and so is the place of each field. */
#pragma once

#include "kernels/cpu/simd/vector.h"

struct expanded_step {
    words pairs[QUADS / 2]; /* of entries. Byte j has column j's nibble of the first entry, and then of the second */
    words signs;
    floats factors[2]; /* of each half of the step */
};

/* look_up_entries() gives entries[index] for each 16 bits. Gather instructions are a last resort: they take a cycle for
 * each index on AMD's processors, and up to three on Intel's with the microcode against Downfall. */
#if defined VECTOR_AVX512
/* A permutation covers 64 entries, and masks choose among up to 8 of those. */
INLINE words look_up_entries(const uint16_t *entries, int index_bits, words indexes)
{
    enum { PERMUTED_BITS = 6, MAX_CHOSEN_BITS = 3 };
    if (index_bits > PERMUTED_BITS + MAX_CHOSEN_BITS)
        return ((words)_mm512_i32gather_epi32((__m512i)(indexes & 0xffff), entries, 2) & 0xffff) |
               (words)_mm512_i32gather_epi32((__m512i)(indexes >> 16), entries, 2) << 16;
    __m512i found[1 << MAX_CHOSEN_BITS] = { 0 };
    int count = 1 << index_bits >> PERMUTED_BITS;
    UNROLLED
    for (int i = 0; i < count; i++, entries += 1 << PERMUTED_BITS)
        found[i] = _mm512_permutex2var_epi16((__m512i)load(entries), (__m512i)indexes, (__m512i)load(entries + 32));
    UNROLLED
    for (int bit = PERMUTED_BITS; bit < index_bits; bit++) {
        __mmask32 set = _mm512_test_epi16_mask((__m512i)indexes, _mm512_set1_epi16((short)(1 << bit)));
        count /= 2;
        UNROLLED
        for (int i = 0; i < count; i++)
            found[i] = _mm512_mask_blend_epi16(set, found[2 * i], found[2 * i + 1]);
    }
    return (words)found[0];
}

#elif defined VECTOR_AVX2
typedef int unaligned_int __attribute__((aligned(2), may_alias));
typedef uint16_t aliased_half __attribute__((may_alias));

/* Reads a word at the entry of every other index. Broadcasts and blends keep off the port for shuffles. */
INLINE __m256i load_eight(const uint16_t *entries, const aliased_half *indexes)
{
#define AT(lane) _mm256_set1_epi32(*(const unaligned_int *)(entries + indexes[2 * (lane)]))
#define PAIR(lane) _mm256_blend_epi32(AT(lane), AT((lane) + 1), 0xaa)
    __m256i low = _mm256_blend_epi32(PAIR(0), PAIR(2), 0xcc), high = _mm256_blend_epi32(PAIR(4), PAIR(6), 0xcc);
    return _mm256_blend_epi32(low, high, 0xf0);
#undef PAIR
#undef AT
}

INLINE words look_up_entries(const uint16_t *entries, int index_bits, words indexes)
{
    if (!index_bits)
        return (words){ 0 };
    __asm__("" : "+m"(indexes)); /* loading an index is quicker than extracting it */
    const aliased_half *each = (const aliased_half *)&indexes;
    return (words)_mm256_blend_epi16(load_eight(entries, each), _mm256_slli_epi32(load_eight(entries, each + 1), 16),
                                     0xaa);
}

#else
static words look_up_entries(const uint16_t *entries, int index_bits, words indexes)
{
    for (int i = 0; i < LANES && index_bits; i++)
        indexes[i] = entries[indexes[i] & 0xffff] | (uint32_t)entries[indexes[i] >> 16] << 16;
    return indexes;
}
#endif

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
    int at = 0;
    words signs = take_field(strings, &at, book.sign_bits);
    step->signs = SIGN_WORD(signs, book.sign_bits);
    UNROLLED
    for (int half = 0; half <= ELEMENT_TRAITS[codes].half_groups; half++)
        step->factors[half] =
            __builtin_convertvector((ints)(2 * take_field(strings, &at, book.scale_bits) + 1), floats);
    uint32_t mask = (1u << book.index_bits) - 1;
    UNROLLED
    for (int i = 0; i < STEP / 2 / book.entry_cols; i++) {
        words both = take_field(strings, &at, 2 * book.index_bits);
        both = (both & mask) | (both << (16 - book.index_bits) & mask << 16);
        both = look_up_entries(codebook_entries + book.first, book.index_bits, both);
        words differing = (both ^ both >> 12) & 0x0000f0f0;
        step->pairs[i] = both ^ differing ^ differing << 12;
    }
}

/* One quad's lookup codes, a byte each. */
INLINE words expanded_quad(enum element codes, const struct expanded_step *step, int quad)
{
    int sign_at = quad % 2 * 4 + quad / 2;
    words signs = sign_at > 3 ? step->signs >> (sign_at - 3) : step->signs << (3 - sign_at);
    words plain = ELEMENT_TRAITS[codes].codebook.entry_cols == 8 ? step->pairs[quad / 4] >> quad % 4 * 2 & 0x03030303
                                                                 : step->pairs[quad / 2] >> quad % 2 * 4 & 0x07070707;
    return plain | (signs & 0x08080808);
}
