/* vectors.h: CUDA's vector types, whose loads and stores must be aligned to their whole size. */
#pragma once

#include "fiber.h"

#include <string.h>

/* Of a trivial copy, -fsanitize=alignment checks both sides in gcc and neither in clang. */
#if defined(__clang__) && !defined(__clang_analyzer__)
#define EMU_CHECKED_COPIES(name, parameters, ...)                                  \
    name() = default;                                                              \
    EMU_INLINE constexpr name parameters : __VA_ARGS__                             \
    {                                                                              \
    }                                                                              \
    EMU_INLINE name(const name &other)                                             \
    {                                                                              \
        *this = other;                                                             \
    }                                                                              \
    EMU_INLINE name &operator=(const name &other)                                  \
    {                                                                              \
        return *(name *)memmove((void *)this, (const void *)&other, sizeof other); \
    }
#else
#define EMU_CHECKED_COPIES(...)
#endif

#define EMU_VECTORS(name, type)                                                                           \
    struct alignas(2 * sizeof(type)) name##2                                                              \
    {                                                                                                     \
        type x, y;                                                                                        \
        EMU_CHECKED_COPIES(name##2, (type a, type b = 0), x(a), y(b))                                     \
    };                                                                                                    \
    struct alignas(4 * sizeof(type)) name##4                                                              \
    {                                                                                                     \
        type x, y, z, w;                                                                                  \
        EMU_CHECKED_COPIES(name##4, (type a, type b = 0, type c = 0, type d = 0), x(a), y(b), z(c), w(d)) \
    };                                                                                                    \
    EMU_INLINE name##2 make_##name##2(type x, type y)                                                     \
    {                                                                                                     \
        return { x, y };                                                                                  \
    }                                                                                                     \
    EMU_INLINE name##4 make_##name##4(type x, type y, type z, type w)                                     \
    {                                                                                                     \
        return { x, y, z, w };                                                                            \
    }

EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(float, float)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(uchar, unsigned char)
