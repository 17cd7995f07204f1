/* host_cache.h: an LRU cache in RAM of packed weights that have been offloaded from a GPU, so that loading them again
 * is a plain copy. It takes whatever RAM budget nothing else wants. For any thread. */
#pragma once

#include "engine/memory/budget.h"

struct host_cache;

/* `budget` is RAM's. From now on, any other allocation on it can take memory back from the cache. */
struct host_cache *host_cache_new(struct memory_budget *budget);
void host_cache_free(struct host_cache *host_cache); /* free its models first; accepts NULL */

uint64_t host_cache_bytes(const struct host_cache *host_cache);

/* One model's part of the cache. Each weight or expert has a place, numbered from 0 to `count` - 1. */
struct offloaded_model;

struct offloaded_model *offloaded_model_new(struct host_cache *host_cache, size_t count);
void offloaded_model_free(struct offloaded_model *offloaded); /* no copy may be held; accepts NULL */

uint64_t offloaded_model_bytes(const struct offloaded_model *offloaded); /* accepts NULL */

/* While a load is pending, the model's copies are not evicted for other models'. Accepts NULL. */
void offloaded_model_set_load_pending(struct offloaded_model *offloaded, bool load_pending);

/* One weight or expert in the cache. It is not evicted while it is held. The next two functions accept a NULL model. */
struct host_copy;

/* Finds and holds the copy at that place, or returns NULL. */
struct host_copy *offloaded_model_find(struct offloaded_model *offloaded, size_t place);

/* Holds new memory for the caller to fill. NULL if the place is taken or there is no room. The model's own copies are
 * evicted only with `may_evict_own`. */
struct host_copy *offloaded_model_reserve(struct offloaded_model *offloaded, size_t place, size_t size,
                                          bool may_evict_own);

void *host_copy_bytes(const struct host_copy *host_copy); /* NULL for NULL */

/* Ends a hold. After offloaded_model_reserve(), `filled` says whether to keep the copy. Accepts NULL. */
void host_copy_release(struct host_copy *host_copy, bool filled);
