/* state.h: the inside of the backend, for cuda.c and queue.c. */
#pragma once

#include "kernels/cuda/runtime/copy.h"
#include "kernels/cuda/runtime/launch_list.h"
#include "kernels/cuda/runtime/staging.h"

struct queue {
    pthread_mutex_t lock; /* memory may be released by any thread, and the tape must be sent first */
    struct fault *fault;
    struct device_info device;
    struct launch_list launch_list;
    uint64_t work; /* on the tape */

    /* Notes lie on both sides of a middle, so that one copy takes them: the steady ones below and the growing above.
     * The host has two such sheets, and writes on one while the other is in use. */
    char *host_inputs, *device_inputs, *fallback_inputs;
    size_t capacity, below, above;  /* of each side, and what is taken */
    const struct upload **list_end; /* on the sheet, if the last launch is of uploads */
    int host_buffer;
    cudaEvent_t finished[2]; /* the tape that each sheet was last sent with */
};

struct cuda {
    struct backend backend;
    char name[300];
    uint64_t total;
    int sm_count;
    bool started;
    struct fault fault;
    struct cuda_counts counts; /* under the queue's lock */
    struct staging_pool staging;
    struct queue *queue;
};

static inline struct cuda *cuda_of(struct backend *backend)
{
    return (struct cuda *)backend;
}

/* Multiply-adds that take a desktop's card some 10 ms. A tape is sent when it has that many. */
#define CUDA_SLICE_MACS UINT64_C(200000000000)

/* Sets `queue`, even if it fails. The second frees what does not go with the context. */
bool queue_start(struct cuda *cuda);
void queue_stop(struct cuda *cuda);

/* Between queue_begin() and queue_end(). The second also waits for all that has been sent. */
void queue_send(struct queue *queue);
void queue_drain(struct queue *queue);

/* What it keeps on the card, and in pinned memory. */
static inline size_t queue_device_bytes(const struct queue *queue)
{
    return SCRATCH_BYTES + COUNTERS * sizeof(unsigned) + 2 * queue->capacity;
}

static inline size_t queue_pinned_bytes(const struct queue *queue)
{
    return 4 * queue->capacity;
}
