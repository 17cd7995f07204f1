/* random.h: a seeded generator (splitmix64), so that a property test fails the same way each time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t z = *seed += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* From 0 to limit - 1. */
static inline size_t random_below(uint64_t *seed, size_t limit)
{
    return random_next(seed) % limit;
}
