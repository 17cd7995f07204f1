/* vocab.h: every token's spelling and flags, by id and by spelling. The model's come first, then the added ones. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/strings.h"

enum { MAX_SPELLING = 4096 }; /* bytes */

enum {
    TOKEN_ADDED = 1,       /* looked for in the text before the model sees it */
    TOKEN_SPECIAL = 2,     /* a marker rather than text */
    TOKEN_SINGLE_WORD = 4, /* not recognised next to a word character */
    TOKEN_LSTRIP = 8,      /* swallows the white space before it */
    TOKEN_RSTRIP = 16,     /* and after it */
    TOKEN_NORMALIZED = 32, /* looked for after normalization */
};

struct vocab {
    struct strings spellings;
    uint8_t *flags;
    int32_t size, model_size;
    uint32_t *slots; /* an open hash table of id + 1 */
    size_t slot_count;
    uint64_t key; /* of the hash: random, so that no file can make its entries collide */
    size_t bytes; /* the memory held */
};

/* Reads model.vocab and added_tokens into a zeroed struct, which needs vocab_done() even after a failure. */
MUST_USE int vocab_load(struct vocab *vocab, struct json_object *root, struct err *err);
void vocab_done(struct vocab *vocab);

/* An id, or -1. The second sees only the model's own tokens. */
int32_t vocab_find(const struct vocab *vocab, struct str spelling);
int32_t vocab_find_in_model(const struct vocab *vocab, struct str spelling);

static inline uint64_t vocab_hash(const struct vocab *vocab, uint64_t value)
{
    __uint128_t product = (__uint128_t)(value ^ vocab->key) * 0x9e3779b97f4a7c15;
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) * 0xbf58476d1ce4e5b9;
}

/* Where the search for a hash starts, and goes on, in an open table of any size below 2^32. */
static inline size_t slot_first(uint64_t hash, size_t slot_count)
{
    return (hash >> 32) * slot_count >> 32;
}

static inline size_t slot_next(size_t slot, size_t slot_count)
{
    return slot + 1 < slot_count ? slot + 1 : 0;
}
