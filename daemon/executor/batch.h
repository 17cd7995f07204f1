/* batch.h: one forward pass of one model, for as many of its jobs as fit. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* The batch that a started job is in, or is waiting for. */
struct batch *batch_of(const struct job *job);

/* Fills an empty batch from `jobs`, in their order. Each first takes any longer prefix that the `started` jobs
 * offer. */
void batch_fill(struct batch *batch, struct job *const *jobs, size_t count, const struct jobs *started);

/* Runs the pass until the deadline. The batch is emptied if the pass ends, or if all its jobs are cancelled, or if
 * that of a long pass is preempted. False if it stopped to wait for the disk. */
bool batch_run(struct batch *batch, uint64_t deadline);
