/* encoder_cache.h: the encoder's output for an image, video or sound, and an LRU cache of those by digest. An embedding
 * that is whole never changes, so requests share it. For any thread. */
#pragma once

#include "engine/memory/budget.h"
#include "media/mm_input.h"

enum { DIGEST_WORDS = 8 };

struct mm_embedding {
    uint32_t digest[DIGEST_WORDS];
    struct mm_input mm_input;
    size_t chunks_done;
    int rows_done;
    float *rows; /* [mm_input.rows][the model's width], or NULL */
    size_t bytes;
    struct account *account;
    atomic_int holders;
};

/* An embedding with one holder and nothing but its digest, which covers all four arguments. */
struct mm_embedding *mm_embedding_new(enum medium medium, double fps, struct str file, uint64_t tenant);
void mm_embedding_release(struct mm_embedding *embedding); /* accepts NULL */

static inline bool mm_embedding_is_whole(const struct mm_embedding *embedding)
{
    return embedding->chunks_done == embedding->mm_input.chunk_count;
}

/* Allocates the embedding's rows, if it has none. */
MUST_USE int mm_embedding_reserve(struct mm_embedding *embedding, struct account *account, int width, struct err *err);

/* Drops the rows that video pruning removes, and refunds their memory. Call it when the embedding has just become
 * whole. */
void mm_embedding_prune(struct mm_embedding *embedding, size_t width);

/* The negative token that stands for this row in a sequence. */
static inline int32_t mm_embedding_token(const struct mm_embedding *embedding, int row)
{
    return -1 - (int32_t)(embedding->digest[row % DIGEST_WORDS] >> 1);
}

enum { MAX_CACHED_EMBEDDINGS = 256 };

/* Zero it to start. */
struct encoder_cache {
    struct mm_embedding *kept[MAX_CACHED_EMBEDDINGS]; /* the most recently used first */
    int count;
};

/* If the cache has the same digest, replaces *embedding by the cached one and returns true. */
bool encoder_cache_find(struct encoder_cache *encoder_cache, struct mm_embedding **embedding);

/* Adds a whole embedding, and evicts the older ones that no longer fit in a 16th of the budget. */
void encoder_cache_keep(struct encoder_cache *encoder_cache, struct mm_embedding *embedding);

/* Evicts the oldest embedding that no request holds. False if there is none. */
bool encoder_cache_shrink(struct encoder_cache *encoder_cache);
