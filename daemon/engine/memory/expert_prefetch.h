/* expert_prefetch.h: uploads experts to a GPU in the background, with no pass waiting. It takes those that the CPU
 * keeps having to compute, and the missing ones of a cache that has room for all again. For the thread that owns the
 * cache. */
#pragma once

#include "engine/memory/expert_cache.h"

/* Records a miss that the CPU will compute, and may pick that expert for upload. The GPU must have nothing queued. */
void expert_prefetch_consider(struct expert_cache *cache, int expert);

/* If the cache has a slot for every expert, picks some that are missing. The GPU must have nothing queued. */
void expert_prefetch_complete(struct expert_cache *cache);

/* Starts the upload of the experts that have been picked. */
void expert_prefetch_start(struct expert_cache *cache);

/* Waits up to `ms` for the upload, or for ever if that is negative, and marks the slots ready if it has ended. A failed
 * upload is dropped: the pass that next needs the expert tries again, and reports the error. */
void expert_prefetch_poll(struct expert_cache *cache, int ms);
