/* cuda.h: the CUDA backend, for the first card that the driver shows. */
#pragma once

#include "kernels/backend.h"

/* Asks the driver for a GPU, but leaves the CUDA context to the backend's start(). NULL if there is no usable GPU. */
struct backend *cuda_open(struct backend_error *error);

/* Totals since it was opened, for benchmarks and tests. */
struct cuda_counts {
    uint64_t launches;        /* of kernels, those in graphs included */
    uint64_t graphs, replays; /* built, and launched */
    uint64_t waits;           /* of the host, for everything that is queued */
};

struct cuda_counts cuda_counts(struct backend *backend);
