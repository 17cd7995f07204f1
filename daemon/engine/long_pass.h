/* long_pass.h: takes thousands of a prompt's tokens through each block together, so that an expert that is not in
 * memory is loaded once for all of them. Such a pass has memory only while it runs. It takes what the budget has
 * unused, and borrows the rest from its own model's expert caches. */
#pragma once

#include "engine/engine.h"

enum { LONG_PASS_ROWS = 8 * BATCH_MAX_ROWS };

/* Whether a prompt of this many tokens would load fewer experts in a long pass than in ordinary ones. */
bool long_pass_suits(const struct engine *engine, int tokens);

/* Cuts the entry to the rows that there is memory for, reserves them in its sequence, and begins a pass over them. NULL
 * if those are no more than an ordinary pass takes. The entry is borrowed. */
struct pass *long_pass_begin(struct engine *engine, struct batch_entry *entry);

/* Frees the pass, finished or not, and returns its memory to the expert caches. */
void long_pass_end(struct pass *pass);
