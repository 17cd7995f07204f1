/* launch_list.h: records kernel launches, and replays a list that recurs as a CUDA graph. For one thread at a time. */
#pragma once

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/runtime/fault.h"
#include "kernels/cuda/runtime/queue.h"

enum { LAUNCH_LIST_BYTES = 512 << 10, MAX_GRAPHS = 256, MAX_LARGE_SHARED_KERNELS = 64 };

/* To initialize a list, zero it and set its first four fields. */
struct launch_list {
    struct fault *fault;
    struct cuda_counts *counts;
    cudaStream_t stream;
    bool overlaps; /* a launch may begin before the one ahead of it has ended; see ptx.cuh */

    bool last_copied; /* the last launch was a copy, which may have written weights */
    size_t size;
    int launches;
    uint64_t words[LAUNCH_LIST_BYTES / sizeof(uint64_t)];

    /* Lists that have been sent. A list is captured as a graph the second time that it is sent. */
    struct graph {
        uint64_t hash, sent_at;
        void *words;
        size_t size;
        cudaGraphExec_t exec;
    } graphs[MAX_GRAPHS];
    uint64_t clock;

    const struct kernel *large_shared[MAX_LARGE_SHARED_KERNELS]; /* kernels that may use MAX_SHARED_BYTES */
    int large_shared_count;
};

/* Whether there is room for the entries of one more operation. */
bool launch_list_has_room(const struct launch_list *list);

void launch_list_add(struct launch_list *list, struct launch launch, const void *arguments, size_t size);

/* Puts the launches on the stream, and empties the list. */
void launch_list_send(struct launch_list *list);

void launch_list_done(struct launch_list *list);
