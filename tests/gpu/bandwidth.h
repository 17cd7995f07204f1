/* bandwidth.h: a kernel that does nothing but read, as the measure of those that should do little else. */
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
