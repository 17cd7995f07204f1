/* batch.h: one pass of one model, for as many of its jobs as fit. On the executor's thread. */
#pragma once

#include "executor/job.h"

/* The batch that a started job is in, or is waiting for. */
struct batch *batch_of(const struct job *job);

/* Fills an empty batch from jobs that are waiting for it, in their order. Each first catches up with the `started`. */
void batch_fill(struct batch *batch, struct job *const *jobs, size_t count, const struct jobs *started);

/* Runs the pass until it ends, or all in it are cancelled, which empties the batch; or else until the deadline. False
 * if it stopped to wait for the disk. */
bool batch_run(struct batch *batch, uint64_t deadline);
