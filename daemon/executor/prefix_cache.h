/* prefix_cache.h: a model's finished sequences, kept so that the next turn of a conversation starts where the last one
 * ended. Sequences share their common pages. For the thread that has their pool. */
#pragma once

#include "engine/sequence.h"

/* It keeps the first number if the budget allows, and up to the second while they take little of that. */
enum { PREFIX_CACHE_FEW = 8, PREFIX_CACHE_MAX = 64 };

/* Zero it to start. */
struct prefix_cache {
    struct kept {
        struct sequence *sequence;
        uint64_t tenant;      /* of the request that made the sequence */
        uint64_t used_at;     /* by uv_hrtime() */
    } kept[PREFIX_CACHE_MAX]; /* the newest first */
    atomic_int count;         /* any thread may read it */
};

/* Takes the sequence. */
void prefix_cache_keep(struct prefix_cache *cache, struct sequence *sequence, uint64_t tenant, uint64_t now);

/* Makes it the newest, if it is there. */
void prefix_cache_touch(struct prefix_cache *cache, const struct sequence *sequence, uint64_t now);

/* Frees the oldest, if there is one that was last used before that time. */
bool prefix_cache_shrink(struct prefix_cache *cache, uint64_t before);
