/* prefix_match.h: sparing a job the tokens that its model has already read, or is reading, for another of the same
 * tenant. On the executor's thread. */
#pragma once

#include "executor/job.h"

/* Gives the job a sequence if it has none, or a longer one if the prompt cache or one of the `started` offers much
 * more than it has. */
void prefix_match_catch_up(struct job *job, const struct jobs *started);

/* Whether the leader is about to read enough of this job's next tokens to be worth waiting for. */
bool prefix_match_should_wait(const struct job *job, const struct job *leader);
