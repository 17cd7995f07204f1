#include "sched/prompt_cache.h"

void match_consider(struct match *match, const struct sequence *sequence)
{
    int length = sequence_reusable(sequence, match->tokens, match->count);
    match->common = MAX(match->common, sequence_common(sequence, match->tokens, match->count));
    if (length > match->length) {
        match->sequence = sequence;
        match->length = length;
    }
}

void match_mark(const struct match *match, struct sequence *sequence)
{
    enum {
        REWRITTEN = 4,
        WORTH_KEEPING = 32
    }; /* tokens: that open a reply, such as "<think>\n"; and of a shared start */
    if (match->common >= sequence->length + WORTH_KEEPING)
        sequence->marks[MARK_SHARED] = match->common;
    /* A short prompt is cheap to read again after a rewriting, so it is marked for an exact repeat. */
    int turn = match->count < WORTH_KEEPING ? match->count : match->count - REWRITTEN;
    if (turn > sequence->length)
        sequence->marks[MARK_TURN] = turn;
}

void prompt_cache_search(const struct prompt_cache *cache, struct match *match)
{
    for (int i = 0; i < cache->count; i++)
        match_consider(match, cache->sequences[i]);
}

/* Whether `old` has next to nothing that `new` does not offer too. A template may have rewritten its last few tokens.
 */
static bool superseded(const struct sequence *old, const struct sequence *new)
{
    return sequence_reusable(new, old->tokens, old->length) >= old->length - MIN(old->length / 8, PAGE_POSITIONS);
}

void prompt_cache_keep(struct prompt_cache *cache, struct sequence *sequence)
{
    int kept = 0;
    for (int i = 0; i < cache->count; i++) {
        if (superseded(cache->sequences[i], sequence))
            sequence_free(cache->sequences[i]);
        else
            cache->sequences[kept++] = cache->sequences[i];
    }
    cache->count = kept;
    if (cache->count == PROMPT_CACHE_SEQUENCES)
        prompt_cache_shrink(cache);
    memmove(cache->sequences + 1, cache->sequences, cache->count++ * sizeof *cache->sequences);
    cache->sequences[0] = sequence;
}

bool prompt_cache_shrink(struct prompt_cache *cache)
{
    if (cache->count == 0)
        return false;
    sequence_free(cache->sequences[--cache->count]);
    return true;
}
