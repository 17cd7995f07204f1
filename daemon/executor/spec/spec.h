/* spec.h: speculative decoding. A reply that has a pass to itself is fed some guesses after its last token. Each row
 * is drawn from just as it would have been alone, for as long as the draws are the guesses, and the rest are taken
 * back. So the reply is the same. On the executor's thread. */
#pragma once

#include "executor/job.h"

/* Starts loading the model's drafters, if the job could use them. False while it insists on them and they are not
 * there, or if it has failed. */
bool spec_prepare(struct job *job);

/* For a batch that is about to begin. It may lengthen the feed. */
void spec_add_drafts(struct batch *batch);

/* Once its rows have been drawn from. It took that long. */
void spec_after_pass(struct batch *batch, uint64_t ns);
