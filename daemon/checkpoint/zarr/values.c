#include "checkpoint/zarr/values.h"

#include "kernels/matrix.h"

enum { TILE = 32 };

static inline __attribute__((always_inline)) void transpose(size_t size, const char *from, size_t stride, size_t rows,
                                                            size_t cols, char *to)
{
    for (size_t top = 0; top < rows; top += TILE) {
        size_t end = MIN(top + TILE, rows);
        for (size_t col = 0; col < cols; col++)
            for (size_t row = top; row < end; row++)
                memcpy(to + (col * rows + row) * size, from + (row * stride + col) * size, size);
    }
}

void values_transpose(int item_size, const void *from, size_t stride, size_t rows, size_t cols, void *to)
{
    if (item_size == 2)
        transpose(2, from, stride, rows, cols, to);
    else
        transpose(4, from, stride, rows, cols, to);
}

/* Gives a block as BF16, which holds any MXFP4 value, or else false. */
static bool narrow(enum zarr_type type, const void *values, size_t block, uint16_t *restrict halves)
{
    if (type == ZARR_BF16) {
        memcpy(halves, (const uint16_t *)values + block * MXFP4_BLOCK, MXFP4_BLOCK * sizeof *halves);
        return true;
    }
    float wide[MXFP4_BLOCK];
    uint32_t words[MXFP4_BLOCK], lost = 0;
    element_widen(type == ZARR_F32 ? ELEMENT_F32 : ELEMENT_F16,
                  (const char *)values + block * MXFP4_BLOCK * (type == ZARR_F32 ? 4 : 2), MXFP4_BLOCK, wide);
    memcpy(words, wide, sizeof words);
    for (int i = 0; i < MXFP4_BLOCK; i++) {
        halves[i] = (uint16_t)(words[i] >> 16);
        lost |= words[i] & 0xffff;
    }
    return !lost;
}

/* If any scale fits, so does the one that makes the largest magnitude 4 or 6, since doubling keeps the smaller codes
 * among the codes. The exponent and first mantissa bit then count half-octaves up from 0.5: 0 is the code 1, 1 would be
 * 0.75, which E2M1 lacks, and 2 to 7 are their own codes. The loops have no branches, so that they vectorize. */
static bool pack_block(const uint16_t *restrict halves, uint8_t *restrict codes, uint8_t *restrict scale)
{
    int16_t largest = 0;
    for (int i = 0; i < MXFP4_BLOCK; i++) {
        int16_t magnitude = (int16_t)(halves[i] & 0x7fff);
        largest = MAX(largest, magnitude);
    }
    int exponent = largest ? largest >> 7 : 129;
    if (exponent < 4 || exponent == 255) /* 0.5 would be subnormal; infinity or NaN */
        return false;

    int16_t half = (int16_t)(2 * (exponent - 3));
    uint16_t wrong = 0;
    uint8_t nibbles[MXFP4_BLOCK];
    for (int i = 0; i < MXFP4_BLOCK; i++) {
        int16_t magnitude = (int16_t)(halves[i] & 0x7fff), steps = (int16_t)((magnitude >> 6) - half);
        uint16_t unless_zero = magnitude ? 0xffff : 0;
        wrong |= ((magnitude & 0x3f) | (steps < 0) | (steps == 1)) & unless_zero;
        nibbles[i] = (uint8_t)((MAX(steps, 1) & unless_zero) | (halves[i] >> 12 & 8));
    }
    for (int i = 0; i < MXFP4_BLOCK / 2; i++)
        codes[i] = (uint8_t)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
    *scale = (uint8_t)(exponent - 2);
    return !wrong;
}

bool values_pack_mxfp4(enum zarr_type type, const void *values, size_t blocks, uint8_t *codes, uint8_t *scales)
{
    uint16_t halves[MXFP4_BLOCK];
    for (size_t block = 0; block < blocks; block++)
        if (!narrow(type, values, block, halves) ||
            !pack_block(halves, codes + block * MXFP4_BLOCK / 2, scales + block))
            return false;
    return true;
}
