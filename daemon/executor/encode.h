/* encode.h: the batch of class BATCH_ENCODE, which takes one chunk of one job's media through an encoder. A job returns
 * to it until all its media are encoded, and only then has its prompt. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* These are batch_fill() and batch_run() for that batch. encode_run() needs it filled. */
void encode_fill(struct batch *batch, struct job *job, const struct jobs *started);
bool encode_run(struct batch *batch, uint64_t deadline);
