/* staging.h: carries weights to and from the card through pinned buffers, beside whatever it is computing. For any
 * thread. */
#pragma once

#include "kernels/cuda/runtime/fault.h"

#include <pthread.h>

/* A lane serves one thread, and has two buffers, so that one is filled while the other travels. */
enum { COURIER_LANES = 8, COURIER_BUFFER_BYTES = 512 << 10, COURIER_BYTES = COURIER_LANES * 2 * COURIER_BUFFER_BYTES };

struct courier {
    struct fault *fault;
    char *buffers;
    pthread_mutex_t lock;
    pthread_cond_t vacancy;
    struct lane {
        cudaStream_t stream;
        cudaEvent_t arrival; /* to sleep on, since the CPU may be computing experts */
        bool taken;
    } lanes[COURIER_LANES];
};

/* What it makes goes with the context. */
bool courier_start(struct courier *courier, struct fault *fault);

/* These return when the bytes have arrived. */
void courier_deliver(struct courier *courier, void *to, const void *from, size_t size);
void courier_retrieve(struct courier *courier, void *to, const void *from, size_t size);
