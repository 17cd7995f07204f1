/* scales.h: converts a strip's scales and offsets to floats. */
#pragma once

#include "kernels/cpu/simd/vector.h"

/* Loads one strip of a group's 16 scales. The smallest E8M0, which would be subnormal, counts as zero. */
INLINE floats load_scales(enum element element, const char *at, int strip)
{
    switch (element) {
    case ELEMENT_E8M0:
        return (floats)(load_u8(at + strip * LANES) << 23);
    case ELEMENT_BF16:
        return (floats)(load_u16(at + strip * LANES * 2) << 16);
    case ELEMENT_F16:
        return load_f16(at + strip * LANES * 2);
    case ELEMENT_E4M3: {
        /* A subnormal is read as if its exponent were one, and then the implicit leading bit is subtracted. */
        words bits = load_u8(at + strip * LANES);
        floats value = (floats)(((bits & 0x7f) << 20) + ((127 - 7) << 23));
        return (floats)((words)smaller(value, fused(value, splat(2), splat(-0x1p-6f))) | (bits & 0x80) << 24);
    }
    case ELEMENT_INT8:
        return __builtin_convertvector(load_i8(at + strip * LANES), floats);
    case ELEMENT_NIBBLES:
        return __builtin_convertvector((ints)load_u8(at + strip * LANES) & 15, floats);
    default:
        return load(at + strip * sizeof(floats));
    }
}

/* One strip of the offsets that go with the scales at `at`. */
INLINE floats load_offsets(enum element element, const char *at, int strip)
{
    if (element == ELEMENT_NIBBLES)
        return __builtin_convertvector((ints)load_u8(at + strip * LANES) >> 4, floats);
    return load_scales(element, at + element_bytes(element, PANEL), strip);
}

INLINE floats load_row_scales(struct encoding encoding, const char *panel, int strip)
{
    return encoding.row_scales ? load_scales(ELEMENT_F32, panel, strip) : splat(1);
}
