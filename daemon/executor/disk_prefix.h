/* disk_prefix.h: restores the start of a job's prompt from the prompt cache on disk, and saves the rest as it is
 * computed. The executor only copies state to and from a buffer, between time slices. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* Takes whatever step is possible now, for one of the `started` jobs. */
void disk_prefix_advance(struct job *job, const struct jobs *started);

/* Whether the job has nothing to do but wait for the disk: its prefix is being read, or it has ended and the last of
 * its prompt is being written. */
bool disk_prefix_is_waiting(const struct job *job);

/* Sleeps for a moment if the job is waiting. */
void disk_prefix_await(const struct job *job);

/* Returns to the budget the buffer of a write, which will soon be freed. False if there is none. */
bool disk_prefix_refund_write(struct job *job);

/* Stops reading or writing for a job that gives up its sequence. */
void disk_prefix_release(struct job *job);
