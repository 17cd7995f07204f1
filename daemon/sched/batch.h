/* batch.h: one step of one model, for as many of its jobs as fit. On the executor's thread. */
#pragma once

#include "sched/job.h"

/* Jobs of one model that run at once. Others wait their turn. */
enum { BATCH_MAX_JOBS = 16 };

/* Starts those of the jobs that have not started, and runs one pass: a token for each that is decoding, and then as
 * much of the others' prompts, in order, as there is room for. The pass is abandoned if all in it are cancelled. */
void batch_step(struct runner *runner, struct job *const *jobs, int count);
