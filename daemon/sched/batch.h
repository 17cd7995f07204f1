/* batch.h: one pass of one model, for as many of its jobs as fit. On the executor's thread. */
#pragma once

#include "sched/job.h"

/* The batch in which a job runs. */
struct batch *batch_of(const struct job *job);

/* Starts those of the jobs that have not started, and fills their empty batch: a token for each that is decoding, and
 * then as much of the others' prompts, in order, as there is room for. */
void batch_fill(struct batch *batch, struct job *const *jobs, int count);

/* Runs the pass until it ends, or all in it are cancelled, which empties the batch; or else until the deadline. */
void batch_run(struct batch *batch, uint64_t deadline);
