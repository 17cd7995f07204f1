/* spec.h: speculative decoding. A reply that has a pass to itself gets draft tokens after its last token. Each row is
 * sampled exactly as it would have been alone, for as long as the samples equal the drafts, and the remaining rows are
 * rolled back. So the reply does not change. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* Starts to load the model's MTP heads, if the job could use them. False while a job with `draft: mtp` must wait for
 * them, or if it has failed. */
bool spec_prepare(struct job *job);

/* Adds draft tokens to a batch that is about to begin, if that should pay. */
void spec_add_drafts(struct batch *batch);

/* Rolls back the rejected drafts once the batch has been sampled. `ns` is the time that the pass took. */
void spec_after_pass(struct batch *batch, uint64_t ns);
