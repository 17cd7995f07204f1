#include "executor/prefix_cache.h"

#include <limits.h>

enum { LITTLE_PART = 8 };

/* Whether `new` can be forked at nearly all of the first `length` tokens of `old`. The last few may differ, since
 * templates rewrite them. */
static bool covers(const struct sequence *new, const struct sequence *old, int length)
{
    return sequence_reusable(new, old->tokens, length) >= length - MIN(length / 8, PAGE_POSITIONS);
}

/* Whether there is no place for `new`. Its spare snapshots do not count, lest they evict whole sequences. */
static bool is_full(const struct prefix_cache *cache, const struct sequence *new)
{
    bool large = state_pool_takes_part(new->pool, LITTLE_PART, sequence_spare_bytes(new));
    return cache->count >= (large ? PREFIX_CACHE_FEW : PREFIX_CACHE_MAX);
}

/* Puts `kept` at the front of the list, in place of the entry at `index`. */
static void put_first(struct prefix_cache *cache, int index, struct kept kept)
{
    memmove(cache->kept + 1, cache->kept, index * sizeof *cache->kept);
    cache->kept[0] = kept;
}

static int prompt_end(const struct sequence *sequence)
{
    return MIN(sequence->snapshot_positions[SNAPSHOT_PROMPT_END], sequence->length);
}

/* Whether `new` has gone on from the prompt of `old`, and can no longer be forked there. */
static bool has_left_behind(const struct sequence *new, const struct sequence *old)
{
    int end = prompt_end(old);
    return end < prompt_end(new) && common_prefix(new->tokens, old->tokens, end) == end && !covers(new, old, end);
}

/* Each turn that a conversation has left behind holds snapshots of its own. Only two are kept: the first, which other
 * conversations are likeliest to share, and the last. */
static void drop_middle_turns(struct prefix_cache *cache, const struct sequence *sequence, uint64_t tenant)
{
    int ends[PREFIX_CACHE_MAX] = { 0 }, first = INT_MAX, last = 0, count = 0, old_count = cache->count;
    for (int i = 0; i < old_count; i++) {
        if (cache->kept[i].tenant != tenant || !has_left_behind(sequence, cache->kept[i].sequence))
            continue;
        ends[i] = prompt_end(cache->kept[i].sequence);
        first = MIN(first, ends[i]);
        last = MAX(last, ends[i]);
    }
    for (int i = 0; i < old_count; i++) {
        if (ends[i] > first && ends[i] < last)
            sequence_free(cache->kept[i].sequence);
        else
            cache->kept[count++] = cache->kept[i];
    }
    cache->count = count;
}

/* The new sequence replaces an earlier turn of the same conversation. If only that earlier one could serve a repeat of
 * its own prompt, it stays, as the next to be evicted. */
void prefix_cache_keep(struct prefix_cache *cache, struct sequence *sequence, uint64_t tenant, uint64_t now)
{
    if (sequence_spare_bytes(sequence)) /* only one sequence keeps spare snapshots */
        prefix_cache_drop_spare(cache, UINT64_MAX);
    drop_middle_turns(cache, sequence, tenant);
    struct kept superseded[PREFIX_CACHE_MAX];
    int count = 0, superseded_count = 0;
    for (int i = 0; i < cache->count; i++) {
        struct sequence *old = cache->kept[i].sequence;
        if (cache->kept[i].tenant != tenant || !covers(sequence, old, old->length))
            cache->kept[count++] = cache->kept[i];
        else if (!covers(sequence, old, prompt_end(old)))
            superseded[superseded_count++] = (struct kept){ old, tenant, 0 };
        else
            sequence_free(old);
    }
    memcpy(cache->kept + count, superseded, superseded_count * sizeof *superseded);
    cache->count = count + superseded_count;
    while (is_full(cache, sequence))
        prefix_cache_shrink(cache, UINT64_MAX);
    put_first(cache, cache->count++, (struct kept){ sequence, tenant, now });
}

void prefix_cache_touch(struct prefix_cache *cache, const struct sequence *sequence, uint64_t now)
{
    for (int i = 0; i < cache->count; i++)
        if (cache->kept[i].sequence == sequence)
            put_first(cache, i, (struct kept){ cache->kept[i].sequence, cache->kept[i].tenant, now });
}

bool prefix_cache_drop_spare(struct prefix_cache *cache, uint64_t before)
{
    bool dropped = false;
    for (int i = 0; i < cache->count; i++)
        dropped |= cache->kept[i].used_at < before && sequence_drop_spare(cache->kept[i].sequence);
    return dropped;
}

bool prefix_cache_shrink(struct prefix_cache *cache, uint64_t before)
{
    if (prefix_cache_drop_spare(cache, before))
        return true;
    if (cache->count == 0 || cache->kept[cache->count - 1].used_at >= before)
        return false;
    sequence_free(cache->kept[cache->count - 1].sequence);
    cache->count--;
    return true;
}
