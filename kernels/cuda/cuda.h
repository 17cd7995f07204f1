/* cuda.h: the CUDA backend, for the first card that the driver shows. */
#pragma once

#include "kernels/backend.h"

/* Why something could not be done, and the remedy. */
struct backend_error {
    bool no_device; /* this machine simply has none, which is no news to its user */
    bool no_memory;
    char text[256];
};

/* Asks the driver for a card, but makes no context. NULL if there is none that will do. */
struct backend *cuda_open(struct backend_error *error);

/* These make the context and end it. Only between them may the backend be used, but for its sizes. They block. */
bool cuda_start(struct backend *backend, struct backend_error *error);
void cuda_stop(struct backend *backend); /* after all its memory has been released */

struct backend_memory {
    uint64_t total;       /* of the card */
    uint64_t free;        /* of that, after all programs; with no context, all of it */
    uint64_t own, pinned; /* what the backend itself keeps on the card, and in RAM */
};

struct backend_memory cuda_memory(struct backend *backend);

/* Totals since it was opened, for benchmarks and tests. */
struct cuda_counts {
    uint64_t launches;        /* of kernels, those in graphs included */
    uint64_t graphs, replays; /* built, and launched */
    uint64_t waits;           /* of the host, for everything that is queued */
};

struct cuda_counts cuda_counts(struct backend *backend);
