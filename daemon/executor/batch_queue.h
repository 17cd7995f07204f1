/* batch_queue.h: whose turn it is on a device: which jobs start, which batch runs next, and who is first in it. On the
 * executor's thread. */
#pragma once

#include "executor/job.h"

struct batch_queue {
    struct jobs waiting, started; /* each by age */
    bool changed;                 /* since it last looked for jobs to start */
    uint64_t spent;               /* by the last batch, before its turn */
    uint64_t useful_slices;
    struct job **order;
    size_t order_capacity;
};

void batch_queue_init(struct batch_queue *queue);
void batch_queue_done(struct batch_queue *queue);

void batch_queue_add(struct batch_queue *queue, struct job *job);
void batch_queue_remove(struct batch_queue *queue, struct job *job); /* one that is in no pass */

/* Gives one batch a turn of some tens of milliseconds, if any has work. */
void batch_queue_run_slice(struct batch_queue *queue);
