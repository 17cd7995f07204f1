/* staging.h: copies weights to and from the GPU through pinned buffers, while it computes. For any thread. */
#pragma once

#include "kernels/cuda/runtime/fault.h"

#include <pthread.h>

/* A channel serves one thread at a time. It has two buffers, so that one is filled while the other is copied. */
enum {
    STAGING_CHANNELS = 8,
    STAGING_BUFFER_BYTES = 512 << 10,
    STAGING_BYTES = STAGING_CHANNELS * 2 * STAGING_BUFFER_BYTES
};

struct staging_pool {
    struct fault *fault;
    char *buffers;
    pthread_mutex_t lock;
    pthread_cond_t channel_free;
    struct channel {
        cudaStream_t stream;
        cudaEvent_t done[2]; /* for each buffer. A wait sleeps, because the CPU may be needed for experts */
        bool taken;
    } channels[STAGING_CHANNELS];
};

/* The streams, events and buffers are freed by the context's reset. */
bool staging_pool_start(struct staging_pool *staging, struct fault *fault);

/* These return when the bytes have arrived. */
void staging_upload(struct staging_pool *pool, void *to, const void *from, size_t size);
void staging_download(struct staging_pool *pool, void *to, const void *from, size_t size);

/* Makes every copy that starts after this call wait, on the GPU, for what the event has recorded by now. */
void staging_follow(struct staging_pool *pool, cudaEvent_t event);
