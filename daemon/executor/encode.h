/* encode.h: the batch of a model's media lane, which is one sheet of one job on its way through a tower. A job comes
 * back to it until all its media are rows, and only then has a prompt. On the executor's thread. */
#pragma once

#include "executor/job.h"

/* As batch_fill() and batch_run(). */
void encode_fill(struct batch *batch, struct job *job, const struct jobs *started);
bool encode_run(struct batch *batch, uint64_t deadline);
