/* kernel.h: how the host's C refers to a kernel, and the GPU's limits that both sides use.
 *
 * A kernel takes one struct, declared between BEGIN_ARGUMENTS and END_ARGUMENTS. The struct must have no padding,
 * because launch lists are compared byte by byte to find their graphs. */
#pragma once

#include "kernels/backend.h"

struct kernel {
    const char *name;
    const void *entry;
    int threads; /* in a block, along x */
};

enum {
    WARP = 32,
    MAX_SHARED_BYTES = 99 << 10, /* for a block, on the GPUs with the least: sm_86, sm_89 and sm_120 */
};

#ifdef __cplusplus
#define BEGIN_ARGUMENTS extern "C" {
#define END_ARGUMENTS }
#else
#define BEGIN_ARGUMENTS _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define END_ARGUMENTS _Pragma("GCC diagnostic pop")
#endif
