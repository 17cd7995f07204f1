/* encoder_cache.h: a picture, video or sound as rows of a model's prompt, and the recent ones, kept by the digests of
 * their files. One that is whole never changes, so requests share it. Any thread may call these. */
#pragma once

#include "engine/memory/budget.h"
#include "media/mm_input.h"

enum { DIGEST_WORDS = 8 };

struct mm_embedding {
    uint32_t digest[DIGEST_WORDS];
    struct mm_input mm_input;
    size_t chunks_done;
    int rows_done;
    float *rows; /* [stimulus.rows][the model's width], or NULL */
    size_t bytes;
    struct account *account;
    atomic_int holders;
};

/* With one holder, and nothing but a digest, which is of all four arguments. */
struct mm_embedding *mm_embedding_new(enum medium medium, double fps, struct str file, uint64_t tenant);
void mm_embedding_release(struct mm_embedding *embedding); /* accepts NULL */

static inline bool mm_embedding_is_whole(const struct mm_embedding *embedding)
{
    return embedding->chunks_done == embedding->mm_input.chunk_count;
}

/* Gives it memory for its rows, if it has none. */
MUST_USE int mm_embedding_reserve(struct mm_embedding *embedding, struct account *account, int width, struct err *err);

/* For one that has just become whole. It gives back the memory of the rows that go. */
void mm_embedding_prune(struct mm_embedding *embedding, size_t width);

/* What stands for that row in a sequence. It is negative. */
static inline int32_t mm_embedding_token(const struct mm_embedding *embedding, int row)
{
    return -1 - (int32_t)(embedding->digest[row % DIGEST_WORDS] >> 1);
}

enum { MAX_CACHED_EMBEDDINGS = 256 };

/* Zero it to start. */
struct encoder_cache {
    struct mm_embedding *kept[MAX_CACHED_EMBEDDINGS]; /* the newest first */
    int count;
};

/* If a whole one with the same digest is kept, puts that in its place. */
bool encoder_cache_find(struct encoder_cache *encoder_cache, struct mm_embedding **embedding);

/* Keeps a whole one, and older ones as far as they fit in a part of the budget. */
void encoder_cache_keep(struct encoder_cache *encoder_cache, struct mm_embedding *embedding);

/* Frees the oldest that no request holds, if there is one. */
bool encoder_cache_shrink(struct encoder_cache *encoder_cache);
