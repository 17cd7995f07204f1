/* prefix_cache.h: a model's finished sequences, kept so that the next turn of a conversation starts where the last one
 * ended. Sequences share the KV pages of their common prefixes. For the thread that has their pool. */
#pragma once

#include "engine/sequence.h"

/* The cache keeps PREFIX_CACHE_FEW sequences if the budget allows, and up to PREFIX_CACHE_MAX while they take little of
 * it. */
enum { PREFIX_CACHE_FEW = 8, PREFIX_CACHE_MAX = 64 };

/* Zero it to start. */
struct prefix_cache {
    struct kept {
        struct sequence *sequence;
        uint64_t tenant;      /* of the request that made the sequence */
        uint64_t used_at;     /* by uv_hrtime() */
    } kept[PREFIX_CACHE_MAX]; /* the most recently used first */
    atomic_int count;         /* any thread may read it */
};

/* Takes over the sequence. */
void prefix_cache_keep(struct prefix_cache *cache, struct sequence *sequence, uint64_t tenant, uint64_t now);

/* Marks the sequence as just used, if it is in the cache. */
void prefix_cache_touch(struct prefix_cache *cache, const struct sequence *sequence, uint64_t now);

/* Drops the spare snapshots of the sequences that were last used before that time. Returns whether there were any. */
bool prefix_cache_drop_spare(struct prefix_cache *cache, uint64_t before);

/* Does that, or else evicts the least recently used sequence on the same terms. Returns whether it did either. */
bool prefix_cache_shrink(struct prefix_cache *cache, uint64_t before);
