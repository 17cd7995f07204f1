/* merge.h: two neighbouring tokens, and the one that they become. */
#pragma once

#include <stdint.h>

struct merge {
    int32_t left, right, result;
    uint32_t rank; /* its place in the list, or that of the first merge that it ties with */
};
