/* copy.h: copies within the card. They are kernels, so that a graph holds addresses and never an allocation. */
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

/* Uploads that were given one after another, as a list in the notes. Their bytes are there too. */
struct upload {
    struct copy_arguments copy;
    const struct upload *next;
};

struct upload_arguments {
    const struct upload *const *first;
};

extern const struct kernel copy_kernel, upload_kernel;

END_ARGUMENTS
