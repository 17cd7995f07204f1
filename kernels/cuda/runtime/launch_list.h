/* launch_list.h: launches, written down so that they can be sent later, and known when they come again. For one
 * thread at a time. */
#pragma once

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/runtime/fault.h"
#include "kernels/cuda/runtime/queue.h"

enum { LAUNCH_LIST_BYTES = 512 << 10, MAX_GRAPHS = 256, MAX_LARGE_SHARED_KERNELS = 64 };

/* Zero it, and fill in the first three. */
struct launch_list {
    struct fault *fault;
    struct cuda_counts *counts;
    cudaStream_t stream;

    size_t size;
    int launches;
    uint64_t words[LAUNCH_LIST_BYTES / sizeof(uint64_t)];

    /* Tapes that have been sent. One gets its graph when it comes for the second time. */
    struct graph {
        uint64_t hash, sent_at;
        void *words;
        size_t size;
        cudaGraphExec_t exec;
    } graphs[MAX_GRAPHS];
    uint64_t clock;

    const struct kernel
        *large_shared[MAX_LARGE_SHARED_KERNELS]; /* those that have been allowed all the shared memory */
    int large_shared_count;
};

/* Whether there is room for the entries of one more operation. */
bool launch_list_has_room(const struct launch_list *list);

void launch_list_add(struct launch_list *list, struct launch launch, const void *arguments, size_t size);

/* Puts it all on the stream, and leaves the tape empty. */
void launch_list_send(struct launch_list *list);

void launch_list_done(struct launch_list *list);
