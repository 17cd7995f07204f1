/* queue.h: how an operation gives the card work.
 *
 * Launches are written on a tape, and sent when a result is wanted. A tape that has been seen before is sent as one
 * graph. So whatever changes from step to step (tokens, positions, addresses of pages) must not be in a launch's
 * arguments or its grid, but in notes, which are copied to the card ahead of the tape. */
#pragma once

#include "kernels/cuda/runtime/kernel.h"

struct queue;

/* The device's memory that any operation may use between its own launches. The counters are zero at first, and must be
 * left so. */
enum { SCRATCH_BYTES = 4 << 20, COUNTERS = 4096 };

struct device_info {
    int sm_count;
    void *scratch;
    unsigned *counters;
};

/* An operation lies between these two. `input_bytes` covers all its notes, each rounded up to INPUT_ALIGNMENT, and
 * `work` is its multiply-adds, by which the host is kept from running far ahead of the card. */
struct queue *queue_begin(struct backend *backend, size_t input_bytes);
void queue_end(struct queue *queue, uint64_t work);

const struct device_info *queue_device(const struct queue *queue);

/* To be filled at `host` before queue_end(), and read by kernels at `device`. */
struct graph_input {
    void *host, *device;
};

enum { INPUT_ALIGNMENT = 16 };

/* The first is for notes whose sizes are the same from step to step, and so their addresses too. The second is for
 * those that grow: only another note may point to them. */
struct graph_input queue_input(struct queue *queue, size_t size);
struct graph_input queue_growing_input(struct queue *queue, size_t size);

/* A steady note that is a copy of these bytes. Returns its address on the card. */
const void *queue_input_copy(struct queue *queue, const void *bytes, size_t size);

struct launch {
    const struct kernel *kernel;
    unsigned x, y, z; /* blocks; 0 for y or z is 1 */
    unsigned shared;  /* bytes, up to MAX_SHARED_BYTES */
};

void queue_launch(struct queue *queue, struct launch launch, const void *arguments, size_t size);
