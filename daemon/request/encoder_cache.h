/* encoder_cache.h: a picture, video or sound as rows of a model's prompt, and the recent ones, kept by the digests of
 * their files. One that is whole never changes, so requests share it. Any thread may call these. */
#pragma once

#include "engine/memory/budget.h"
#include "media/mm_input.h"

enum { DIGEST_WORDS = 8 };

struct percept {
    uint32_t digest[DIGEST_WORDS];
    struct stimulus stimulus;
    size_t sheets_done;
    int rows_done;
    float *rows; /* [stimulus.rows][the model's width], or NULL */
    size_t bytes;
    struct account *account;
    atomic_int holders;
};

/* With one holder, and nothing but a digest, which is of all four arguments. */
struct percept *percept_new(enum medium medium, double fps, struct str file, uint64_t tenant);
void percept_release(struct percept *percept); /* accepts NULL */

static inline bool percept_is_whole(const struct percept *percept)
{
    return percept->sheets_done == percept->stimulus.sheet_count;
}

/* Gives it memory for its rows, if it has none. */
MUST_USE int percept_reserve(struct percept *percept, struct account *account, int width, struct err *err);

/* For one that has just become whole. It gives back the memory of the rows that go. */
void percept_prune(struct percept *percept, size_t width);

/* What stands for that row in a sequence. It is negative. */
static inline int32_t percept_token(const struct percept *percept, int row)
{
    return -1 - (int32_t)(percept->digest[row % DIGEST_WORDS] >> 1);
}

enum { MOST_PERCEPTS = 256 };

/* Zero it to start. */
struct percepts {
    struct percept *kept[MOST_PERCEPTS]; /* the newest first */
    int count;
};

/* If a whole one with the same digest is kept, puts that in its place. */
bool percepts_recall(struct percepts *percepts, struct percept **percept);

/* Keeps a whole one, and older ones as far as they fit in a part of the budget. */
void percepts_keep(struct percepts *percepts, struct percept *percept);

/* Frees the oldest that no request holds, if there is one. */
bool percepts_shrink(struct percepts *percepts);
