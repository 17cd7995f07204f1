/* batch_queue.h: shares a device's time. It decides which jobs start, which batch runs next, and which jobs are in that
 * batch. For the executor's thread. */
#pragma once

#include "executor/job.h"

struct batch_queue {
    struct jobs waiting, started; /* the oldest first */
    bool changed;                 /* a job has come or gone since the last search for jobs to start */
    uint64_t spent;               /* the `spent` of the batch that ran last, from before its slice */
    uint64_t useful_slices;
    struct job **order;
    size_t order_capacity;
};

void batch_queue_init(struct batch_queue *queue);
void batch_queue_done(struct batch_queue *queue);

void batch_queue_add(struct batch_queue *queue, struct job *job);
void batch_queue_remove(struct batch_queue *queue, struct job *job); /* the job must not be in a pass */

/* Runs one batch for a time slice of about 20 ms, if any has work. */
void batch_queue_run_slice(struct batch_queue *queue);
