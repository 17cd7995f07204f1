#include "kernels/matrix.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

static const struct {
    const char *name;
    int size;  /* bytes of a value */
    int group; /* neighbouring columns of a row that stay together */
} traits[ENCODING_COUNT] = {
    [ENCODING_F32] = { "F32", 4, 1 },
    [ENCODING_F16] = { "F16", 2, 1 },
    [ENCODING_BF16] = { "BF16", 2, 2 },
};

union word {
    uint32_t bits;
    float value;
};

float f16_to_float(uint16_t bits)
{
    union word word = { .bits = (uint32_t)(bits & 0x7fff) << 13 };
    if ((bits & 0x7c00) == 0x7c00)
        word.bits |= 0x7f800000;
    else if (bits & 0x7c00)
        word.bits += (127 - 15) << 23;
    else
        word.value = (float)(bits & 0x3ff) * 0x1p-24f;
    word.bits |= (uint32_t)(bits & 0x8000) << 16;
    return word.value;
}

uint16_t f16_from_float(float value)
{
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value))
        return 0x7e00;
    union word word = { .value = MIN(fabsf(value), 65504.0f) };
    if (word.value < 0x1p-14f)
        return sign | (uint16_t)lrintf(word.value * 0x1p24f);
    return sign | (uint16_t)((word.bits - ((127 - 15) << 23) + 0xfff + (word.bits >> 13 & 1)) >> 13);
}

static inline float value_at(enum encoding encoding, const void *values, size_t index)
{
    if (encoding == ENCODING_F32)
        return ((const float *)values)[index];
    uint16_t bits = ((const uint16_t *)values)[index];
    return encoding == ENCODING_F16 ? f16_to_float(bits) : (union word){ .bits = (uint32_t)bits << 16 }.value;
}

const char *encoding_name(enum encoding encoding)
{
    return traits[encoding].name;
}

size_t encoding_plain_bytes(enum encoding encoding, size_t count)
{
    return count * traits[encoding].size;
}

size_t encoding_packed_bytes(enum encoding encoding, int rows, int cols)
{
    return roundup((size_t)rows, PANEL) * roundup(encoding_plain_bytes(encoding, cols), 4);
}

/* Transposes 16 rows in units of `unit` bytes. Inlined with a constant, so that each memcpy is one move. */
static inline __attribute__((always_inline)) void interleave(const char *plain, size_t row_bytes, int rows, size_t unit,
                                                             char *panel)
{
    size_t whole = row_bytes / unit * unit;
    for (size_t at = 0; at < whole; at += unit) {
#pragma GCC unroll 16
        for (int row = 0; row < rows; row++)
            memcpy(panel + at * PANEL + row * unit, plain + row * row_bytes + at, unit);
    }
    for (int row = 0; row < rows && whole < row_bytes; row++)
        memcpy(panel + whole * PANEL + row * unit, plain + row * row_bytes + whole, row_bytes - whole);
}

void encoding_pack(enum encoding encoding, const void *plain, int rows, int cols, void *panels)
{
    size_t row_bytes = encoding_plain_bytes(encoding, cols), panel_bytes = encoding_packed_bytes(encoding, PANEL, cols);
    for (int first = 0; first < rows; first += PANEL) {
        const char *from = (const char *)plain + first * row_bytes;
        char *panel = (char *)panels + first / PANEL * panel_bytes;
        int count = MIN(PANEL, rows - first);
        if (count * row_bytes < panel_bytes)
            memset(panel, 0, panel_bytes);
        if (traits[encoding].size * traits[encoding].group == 4)
            interleave(from, row_bytes, count, 4, panel);
        else
            interleave(from, row_bytes, count, 2, panel);
    }
}

void encoding_widen(enum encoding encoding, const void *plain, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = value_at(encoding, plain, i);
}

void encoding_unpack_row(enum encoding encoding, const void *panels, int cols, int row, float *out)
{
    const char *panel = (const char *)panels + row / PANEL * encoding_packed_bytes(encoding, PANEL, cols);
    size_t group = traits[encoding].group, lane = row % PANEL;
    for (size_t col = 0; col < (size_t)cols; col++) {
        size_t within = col & (group - 1);
        out[col] = value_at(encoding, panel, (col - within) * PANEL + lane * group + within);
    }
}
