/* host_cache.h: packed weights that are kept in RAM for a GPU, so that bringing them there is a copy. It has whatever
 * room nothing else on its ledger wants, and forgets the least recently used. For any thread. */
#pragma once

#include "engine/memory/budget.h"

struct host_cache;

/* The ledger is the host's, and takes memory back from the stash from now on. */
struct host_cache *host_cache_new(struct memory_budget *budget);
void host_cache_free(struct host_cache *host_cache); /* after its shelves; accepts NULL */

uint64_t host_cache_bytes(const struct host_cache *host_cache);

/* One model's part, with places numbered from 0 to `count` - 1. */
struct offloaded_model;

struct offloaded_model *offloaded_model_new(struct host_cache *host_cache, size_t count);
void offloaded_model_free(struct offloaded_model *offloaded); /* when nothing is held; accepts NULL */

uint64_t offloaded_model_bytes(const struct offloaded_model *offloaded); /* accepts NULL */

/* Says whether it is about to be loaded from, and so does not give way to other shelves. Accepts NULL. */
void offloaded_model_set_load_pending(struct offloaded_model *offloaded, bool load_pending);

/* What is held stays. These two accept a NULL shelf. */
struct host_copy;

/* Holds what is at that place, or returns NULL. */
struct host_copy *offloaded_model_find(struct offloaded_model *offloaded, size_t place);

/* Holds memory for the caller to fill. NULL if the place is taken, or there is no room; the shelf's own give way only
 * if it is `may_evict_own`. */
struct host_copy *offloaded_model_reserve(struct offloaded_model *offloaded, size_t place, size_t size,
                                          bool may_evict_own);

void *host_copy_bytes(const struct host_copy *host_copy); /* NULL for NULL */

/* `filled` matters only after offloaded_model_reserve(). Accepts NULL. */
void host_copy_release(struct host_copy *host_copy, bool filled);
