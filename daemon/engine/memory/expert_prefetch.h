/* expert_prefetch.h: brings experts to a GPU with no pass waiting for them: those that the host keeps having to
 * compute, and the rest of a block that has room for all again. For the thread that has the table. */
#pragma once

#include "engine/memory/expert_cache.h"

/* Notes a miss that the host will serve, and may start to bring that expert. The device must have nothing queued. */
void expert_prefetch_consider(struct expert_cache *cache, int expert);

/* If there is a slot for each expert, picks some that are missing. Likewise. */
void expert_prefetch_complete(struct expert_cache *cache);

/* Sends off what those two have picked. */
void expert_prefetch_start(struct expert_cache *cache);

/* Settles them if they have arrived, after waiting up to so many milliseconds, or for ever if that is negative. One
 * that failed is left to the pass that next needs it, which can say why. */
void expert_prefetch_poll(struct expert_cache *cache, int ms);
