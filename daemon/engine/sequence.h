/* sequence.h: tokens that have been through a model, and what each block remembers of them. Sequences need the model's
 * description but not its weights. Those of one pool belong to one thread at a time. */
#pragma once

#include "engine/slab.h"
#include "family/model.h"

/* Where a model's sequences get their memory. */
struct state_pool;

/* The model and the account are borrowed. */
struct state_pool *state_pool_new(const struct model *model, struct account *account);
void state_pool_free(struct state_pool *pool); /* after its sequences; accepts NULL */

struct sequence {
    struct state_pool *pool;
    int32_t *tokens;
    int length;
    size_t capacity;
    void **states; /* by block, each of its mixer's own kind */
};

struct sequence *sequence_new(struct state_pool *pool);
void sequence_free(struct sequence *sequence); /* accepts NULL */

/* The longest start of `tokens` from which this sequence can be forked. */
int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count);

/* A new sequence with the first `length` tokens, as sequence_reusable() allowed, which shares what memory it can.
 * NULL if there is none for the rest. */
struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err);

/* Makes room for `count` more tokens. After a failure it may be tried again. */
MUST_USE int sequence_reserve(struct sequence *sequence, int count, struct err *err);
