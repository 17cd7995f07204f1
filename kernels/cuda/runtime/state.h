/* state.h: the CUDA backend's private state, for cuda.c and queue.c. */
#pragma once

#include "kernels/cuda/runtime/copy.h"
#include "kernels/cuda/runtime/launch_list.h"
#include "kernels/cuda/runtime/staging.h"

struct queue {
    pthread_mutex_t lock; /* any thread may release memory, which first sends the launch list */
    struct fault *fault;
    struct device_info device;
    struct launch_list launch_list;
    uint64_t work; /* the multiply-adds in the launch list */
    bool busy;     /* the stream has been given work since the host last waited for all of it */

    /* Graph inputs lie on both sides of a buffer's middle, so that one copy sends them: fixed ones below, growing ones
     * above. The host has two such buffers, and fills one while the other is being sent. */
    char *host_inputs, *device_inputs, *fallback_inputs;
    size_t capacity, below, above;  /* the bytes of each side, and those in use */
    const struct upload **list_end; /* the tail of the upload list, if the last launch is of uploads */
    int host_buffer;

    /* For each host buffer, the event at the end of the list that last used it. A wait for a long list sleeps, and one
     * for a short list spins, since waking a thread would add to every token. */
    struct list_events {
        cudaEvent_t spinning, sleeping;
        bool is_long;
    } finished[2];
};

struct cuda {
    struct backend backend;
    char name[300], driver[80];
    uint64_t total, driver_bytes;
    bool integrated;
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

/* Multiply-adds that take a desktop GPU about 10 ms. The launch list is sent when it holds that many. */
#define CUDA_SLICE_MACS UINT64_C(200000000000)

/* queue_start() sets `queue` even if it fails. queue_stop() frees what the context's reset does not. */
bool queue_start(struct cuda *cuda);
void queue_stop(struct cuda *cuda);

/* Call these between queue_begin() and queue_end(). queue_drain() also waits for everything that has been sent. */
void queue_send(struct queue *queue);
void queue_drain(struct queue *queue);

/* The event at the end of the last list that was sent. */
cudaEvent_t queue_last_event(const struct queue *queue);
