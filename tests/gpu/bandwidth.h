/* bandwidth.h: a kernel that only reads memory, as the yardstick for kernels that should be bound by memory. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

BEGIN_ARGUMENTS

enum { READ_BLOCK_BYTES = 32 << 10 };

struct read_arguments {
    const void *bytes; /* READ_BLOCK_BYTES for each block */
    unsigned *witness; /* hardly ever written, but the compiler cannot know that */
};

extern const struct kernel read_kernel;

END_ARGUMENTS
