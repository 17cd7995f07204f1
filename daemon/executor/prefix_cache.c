#include "executor/prefix_cache.h"

enum { LITTLE_PART = 8 };

/* Whether `new` can be forked at nearly all of the first `length` tokens of `old`. The last few may differ, since
 * templates rewrite them. */
static bool covers(const struct sequence *new, const struct sequence *old, int length)
{
    return sequence_reusable(new, old->tokens, length) >= length - MIN(length / 8, PAGE_POSITIONS);
}

static bool is_full(const struct prefix_cache *cache, const struct state_pool *pool)
{
    return cache->count >= (state_pool_takes_part(pool, LITTLE_PART) ? PREFIX_CACHE_FEW : PREFIX_CACHE_MAX);
}

/* Puts `kept` at the front of the list, in place of the entry at `index`. */
static void put_first(struct prefix_cache *cache, int index, struct kept kept)
{
    memmove(cache->kept + 1, cache->kept, index * sizeof *cache->kept);
    cache->kept[0] = kept;
}

/* The new sequence replaces an earlier turn of the same conversation. If only that earlier one could serve a repeat of
 * its own prompt, it stays, as the next to be evicted. */
void prefix_cache_keep(struct prefix_cache *cache, struct sequence *sequence, uint64_t tenant, uint64_t now)
{
    struct kept superseded[PREFIX_CACHE_MAX];
    int count = 0, superseded_count = 0;
    for (int i = 0; i < cache->count; i++) {
        struct sequence *old = cache->kept[i].sequence;
        if (cache->kept[i].tenant != tenant || !covers(sequence, old, old->length))
            cache->kept[count++] = cache->kept[i];
        else if (!covers(sequence, old, MIN(old->snapshot_positions[SNAPSHOT_PROMPT_END], old->length)))
            superseded[superseded_count++] = (struct kept){ old, tenant, 0 };
        else
            sequence_free(old);
    }
    memcpy(cache->kept + count, superseded, superseded_count * sizeof *superseded);
    cache->count = count + superseded_count;
    while (is_full(cache, sequence->pool))
        prefix_cache_shrink(cache, UINT64_MAX);
    put_first(cache, cache->count++, (struct kept){ sequence, tenant, now });
}

void prefix_cache_touch(struct prefix_cache *cache, const struct sequence *sequence, uint64_t now)
{
    for (int i = 0; i < cache->count; i++)
        if (cache->kept[i].sequence == sequence)
            put_first(cache, i, (struct kept){ cache->kept[i].sequence, cache->kept[i].tenant, now });
}

bool prefix_cache_shrink(struct prefix_cache *cache, uint64_t before)
{
    if (cache->count == 0 || cache->kept[cache->count - 1].used_at >= before)
        return false;
    sequence_free(cache->kept[cache->count - 1].sequence);
    cache->count--;
    return true;
}
