/* copy.h: copies within the GPU. They are kernels, so that a graph holds only addresses and no allocation. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

/* A thread takes this many bytes at a time. */
enum { COPY_PIECE = 16 };

BEGIN_ARGUMENTS

struct copy_arguments {
    uint8_t *to;
    const uint8_t *from;
    size_t size;
};

/* Consecutive uploads form a linked list in the graph inputs, which also hold their bytes. */
struct upload {
    struct copy_arguments copy;
    const struct upload *next;
};

struct upload_arguments {
    const struct upload *const *first;
};

extern const struct kernel copy_kernel, upload_kernel;

END_ARGUMENTS
