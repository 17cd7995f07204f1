#include "kernels/element.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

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

uint16_t bf16_from_float(float value)
{
    uint32_t bits = (union word){ .value = value }.bits;
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float value_at(enum element element, const uint8_t *values, size_t index)
{
    union word word;
    uint16_t half;
    switch (element) {
    case ELEMENT_F32:
        memcpy(&word, values + index * sizeof word, sizeof word);
        return word.value;
    case ELEMENT_E4M3:
        half = (uint16_t)((values[index] & 0x80) << 8 | (values[index] & 0x7f) << 7);
        return (values[index] & 0x7f) == 0x7f ? NAN : 256 * f16_to_float(half);
    case ELEMENT_E8M0:
        return values[index] == 0xff ? NAN : ldexpf(1, values[index] - 127);
    case ELEMENT_INT8:
        return (int8_t)values[index];
    case ELEMENT_NIBBLES:
        return (float)(values[index] & 15);
    default:
        memcpy(&half, values + index * sizeof half, sizeof half);
        return element == ELEMENT_F16 ? f16_to_float(half) : (union word){ .bits = (uint32_t)half << 16 }.value;
    }
}

float element_value(enum element element, const void *values, size_t index)
{
    return value_at(element, values, index);
}

void element_widen(enum element element, const void *values, size_t count, float *out)
{
    if (element == ELEMENT_BF16) { /* the usual case, in a loop of its own */
        for (size_t i = 0; i < count; i++)
            out[i] = value_at(ELEMENT_BF16, values, i);
        return;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = value_at(element, values, i);
}
