/* cuda.h: the CUDA backend, for the first GPU that the driver lists. */
#pragma once

#include "kernels/backend.h"

/* Asks the driver for a GPU, but leaves the CUDA context to the backend's start(). NULL if there is no usable GPU. */
struct backend *cuda_open(struct backend_error *error);

/* Totals since the backend was opened, for benchmarks and tests. */
struct cuda_counts {
    uint64_t launches;        /* kernel launches, including those in graphs */
    uint64_t graphs, replays; /* graphs built, and graphs launched */
    uint64_t waits;           /* times that the host waited for the whole queue */
    uint64_t link_bytes;      /* copied to and from the host, apart from weights */
};

struct cuda_counts cuda_counts(struct backend *backend);
