/* fnv.h: the 64-bit FNV-1a hash, for stamps and ids. It is the same in every run, and no defence against an adversary.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define FNV_OFFSET_BASIS UINT64_C(0xcbf29ce484222325)

/* Returns `hash`, continued over the bytes. */
static inline uint64_t fnv_add(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}
