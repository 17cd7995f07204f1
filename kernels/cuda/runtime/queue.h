/* queue.h: how an operation gives the GPU work.
 *
 * Launches are recorded in a launch list, which is sent when a result is needed, as one CUDA graph if it has been seen
 * before. So whatever changes between decode steps (tokens, positions, addresses of pages) must not be in a launch's
 * arguments or grid. It goes in graph inputs, which are copied to the GPU before the launches. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

struct queue;

enum { SCRATCH_BYTES = 4 << 20, COUNTERS = 4096 };

struct device_info {
    int sm_count;
    void *scratch; /* SCRATCH_BYTES that any operation may use between its own launches */
    int *counters; /* COUNTERS for count_arrival() in warp.cuh, which are 0 between launches */
};

/* These two bracket an operation. `input_bytes` covers all its graph inputs, each rounded up to INPUT_ALIGNMENT. `work`
 * is its multiply-adds, which the queue counts to keep the host from running far ahead of the GPU. */
struct queue *queue_begin(struct backend *backend, size_t input_bytes);
void queue_end(struct queue *queue, uint64_t work);

const struct device_info *queue_device(const struct queue *queue);

/* The operation fills `host` before queue_end(), and its kernels read `device`. */
struct graph_input {
    void *host, *device;
};

enum { INPUT_ALIGNMENT = 16 };

/* queue_input() is for inputs of the same size at every decode step, which therefore keep their addresses. A growing
 * input may move, so only another graph input may point to it. */
struct graph_input queue_input(struct queue *queue, size_t size);
struct graph_input queue_growing_input(struct queue *queue, size_t size);

/* Copies bytes into a new queue_input(), and returns their address on the GPU. */
const void *queue_input_copy(struct queue *queue, const void *bytes, size_t size);

struct launch {
    const struct kernel *kernel;
    unsigned x, y, z; /* blocks; 0 for y or z is 1 */
    unsigned shared;  /* bytes, up to MAX_SHARED_BYTES */
};

void queue_launch(struct queue *queue, struct launch launch, const void *arguments, size_t size);

/* `arguments` is the kernel's struct, and the rest are the fields of a struct launch. */
#define QUEUE_LAUNCH(queue, arguments, ...) \
    queue_launch(queue, (struct launch){ __VA_ARGS__ }, &(arguments), sizeof(arguments))
