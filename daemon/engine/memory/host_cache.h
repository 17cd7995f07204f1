/* host_cache.h: packed weights that are kept in RAM for a GPU, so that bringing them there is a copy. It has whatever
 * room nothing else on its ledger wants, and forgets the least recently used. For any thread. */
#pragma once

#include "engine/memory/budget.h"

struct stash;

/* The ledger is the host's, and takes memory back from the stash from now on. */
struct stash *stash_new(struct ledger *ledger);
void stash_free(struct stash *stash); /* after its shelves; accepts NULL */

uint64_t stash_bytes(const struct stash *stash);

/* One model's part, with places numbered from 0 to `count` - 1. */
struct shelf;

struct shelf *shelf_new(struct stash *stash, size_t count);
void shelf_free(struct shelf *shelf); /* when nothing is held; accepts NULL */

uint64_t shelf_bytes(const struct shelf *shelf); /* accepts NULL */

/* Says whether it is about to be loaded from, and so does not give way to other shelves. Accepts NULL. */
void shelf_set_awaited(struct shelf *shelf, bool awaited);

/* What is held stays. These two accept a NULL shelf. */
struct stashed;

/* Holds what is at that place, or returns NULL. */
struct stashed *shelf_find(struct shelf *shelf, size_t place);

/* Holds memory for the caller to fill. NULL if the place is taken, or there is no room; the shelf's own give way only
 * if it is `pressing`. */
struct stashed *shelf_reserve(struct shelf *shelf, size_t place, size_t size, bool pressing);

void *stashed_bytes(const struct stashed *stashed); /* NULL for NULL */

/* `filled` matters only after shelf_reserve(). Accepts NULL. */
void stashed_release(struct stashed *stashed, bool filled);
