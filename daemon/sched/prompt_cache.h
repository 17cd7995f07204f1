/* prompt_cache.h: a model's finished sequences, kept so that the next turn of a conversation starts where the last one
 * ended. Sequences share their common pages. For the thread that has their pool. */
#pragma once

#include "engine/sequence.h"

enum { PROMPT_CACHE_SEQUENCES = 8 };

/* Zero it to start. */
struct prompt_cache {
    struct sequence *sequences[PROMPT_CACHE_SEQUENCES]; /* the newest first */
    int count;
};

/* The best sequence so far to fork a prompt from. */
struct match {
    const int32_t *tokens;
    int count;
    const struct sequence *sequence;
    int length;
    int common; /* the longest start that any has in common with the prompt, forkable or not */
};

void match_consider(struct match *match, const struct sequence *sequence);
void prompt_cache_search(const struct prompt_cache *cache, struct match *match);

/* Sets the marks of the sequence that is to run the prompt. */
void match_mark(const struct match *match, struct sequence *sequence);

/* Takes the sequence. */
void prompt_cache_keep(struct prompt_cache *cache, struct sequence *sequence);

/* Frees the oldest. False if there was none. */
bool prompt_cache_shrink(struct prompt_cache *cache);
