#include "checkpoint/quant/ggml_codebooks.h"

#include "kernels/matrix.h"

#include <string.h>

enum { STEPS = BLOCK / STEP };

static uint16_t u16_at(const uint8_t *bytes, int index)
{
    return (uint16_t)(bytes[2 * index] | bytes[2 * index + 1] << 8);
}

static uint32_t u32_at(const uint8_t *bytes, int index)
{
    return u16_at(bytes, 2 * index) | (uint32_t)u16_at(bytes, 2 * index + 1) << 16;
}

/* Each byte has seven signs, and gets the eighth that makes their count even. */
static uint32_t with_parity(uint32_t signs)
{
    uint32_t parity = signs ^ signs << 4;
    parity = (parity & 0xf0f0f0f0) ^ (parity & 0x30303030) << 2;
    return signs | ((parity ^ parity << 1) & 0x80808080);
}

/* A word with four fields of seven signs, and then a scale. */
static struct codebook_step signed_and_scaled(uint32_t word)
{
    uint32_t signs = (word & 0x7f) | (word << 1 & 0x7f00) | (word << 2 & 0x7f0000) | (word << 3 & 0x7f000000);
    return (struct codebook_step){ .signs = with_parity(signs), .scales = { word >> 28 } };
}

uint16_t read_iq1_s(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        unsigned high = u16_at(block + 34, s);
        steps[s] = (struct codebook_step){ .signs = -(high >> 15), .scales = { high >> 12 & 7 } };
        for (int i = 0; i < 4; i++)
            steps[s].indexes[i] = block[2 + 4 * s + i] | (high >> 3 * i & 7) << 8;
    }
    return u16_at(block, 0);
}

/* The block's scale is in the top nibbles of the four half-words that hold the other scales. */
uint16_t read_iq1_m(const uint8_t *block, struct codebook_step *steps)
{
    uint16_t scale = 0;
    for (int s = 0; s < STEPS; s++) {
        unsigned high = u16_at(block + 32, s), scales = u16_at(block + 48, s / 2), own = scales >> s % 2 * 6;
        scale |= scales >> 12 << s / 2 * 4;
        steps[s] = (struct codebook_step){ .scales = { own & 7, own >> 3 & 7 } };
        for (int i = 0; i < 4; i++, high >>= 4) {
            steps[s].indexes[i] = block[4 * s + i] | (high & 7) << 8;
            steps[s].signs |= (high >> 3 & 1) * 0xff << 8 * i;
        }
    }
    return scale;
}

uint16_t read_iq2_xxs(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        steps[s] = signed_and_scaled(u32_at(block + 2, 2 * s + 1));
        for (int i = 0; i < 4; i++)
            steps[s].indexes[i] = block[2 + 8 * s + i];
    }
    return u16_at(block, 0);
}

uint16_t read_iq2_xs(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        steps[s] = (struct codebook_step){ .scales = { block[66 + s] & 15, block[66 + s] >> 4 } };
        for (int i = 0; i < 4; i++) {
            unsigned both = u16_at(block + 2, 4 * s + i);
            steps[s].indexes[i] = both & 511;
            steps[s].signs |= both >> 9 << 8 * i;
        }
        steps[s].signs = with_parity(steps[s].signs);
    }
    return u16_at(block, 0);
}

uint16_t read_iq2_s(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        steps[s] = (struct codebook_step){ .signs = u32_at(block + 34, s), { block[74 + s] & 15, block[74 + s] >> 4 } };
        for (int i = 0; i < 4; i++)
            steps[s].indexes[i] = block[2 + 4 * s + i] | (block[66 + s] >> 2 * i & 3) << 8;
    }
    return u16_at(block, 0);
}

uint16_t read_iq3_xxs(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        steps[s] = signed_and_scaled(u32_at(block + 66, s));
        for (int i = 0; i < 8; i++)
            steps[s].indexes[i] = block[2 + 8 * s + i];
    }
    return u16_at(block, 0);
}

uint16_t read_iq3_s(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS; s++) {
        steps[s] = (struct codebook_step){ .signs = u32_at(block + 74, s), { block[106 + s / 2] >> s % 2 * 4 & 15 } };
        for (int i = 0; i < 8; i++)
            steps[s].indexes[i] = block[2 + 8 * s + i] | (block[66 + s] >> i & 1) << 8;
    }
    return u16_at(block, 0);
}

/* A byte is a fraction in base 3. This takes the first digit of `count` bytes, then the second, and so on. */
static uint8_t *take_digits(uint8_t *codes, const uint8_t *bytes, int count, int digits)
{
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < count; i++)
            *codes++ = (uint8_t)(bytes[i] * power) * 3 >> 8;
    return codes;
}

uint16_t read_tq1_0(const uint8_t *block, struct codebook_step *steps)
{
    uint8_t codes[BLOCK];
    take_digits(take_digits(take_digits(codes, block, 32, 5), block + 32, 16, 5), block + 48, 4, 4);
    memset(steps, 0, STEPS * sizeof *steps);
    for (int col = BLOCK - 1; col >= 0; col--) {
        uint16_t *index = &steps[col / STEP].indexes[col % STEP / 8];
        *index = 3 * *index + codes[col];
    }
    return u16_at(block + 52, 0);
}

uint16_t read_q1_0(const uint8_t *block, struct codebook_step *steps)
{
    for (int s = 0; s < STEPS / 2; s++)
        steps[s] = (struct codebook_step){ .signs = u32_at(block + 2, s) };
    return u16_at(block, 0);
}
