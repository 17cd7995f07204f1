/* prefix_match.h: lets a job reuse the prefix that its model has computed, or is computing, for another job of the same
 * tenant. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* Gives the job a sequence if it has none. Gives it a longer one if the prefix cache, or one of the `started` jobs,
 * offers much more than it has. */
void prefix_match_catch_up(struct job *job, const struct jobs *started);

/* Whether `leader` is about to compute so many of this job's next tokens that the job should wait and reuse them. */
bool prefix_match_should_wait(const struct job *job, const struct job *leader);
