/* sequence.h: tokens that have been through a model, and what each block remembers of them. Sequences need the model's
 * description but not its weights. Those of one pool belong to one thread at a time. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/slab.h"

/* Where a model's sequences get their memory, about this much at a time. */
struct state_pool;
enum { STATE_SLAB_BYTES = 2 << 20 };

/* The model and the account are borrowed. */
struct state_pool *state_pool_new(const struct model *model, struct account *account);
void state_pool_free(struct state_pool *pool); /* after its sequences; accepts NULL */

/* Has the blocks of this portion, which is a start of the model, kept on the host. For a pool with no sequences. */
void state_pool_split(struct state_pool *pool, struct layer_range cpu_part, struct account *host);

/* On its own account. */
uint64_t state_pool_bytes(const struct state_pool *pool);

/* Whether that is more than one `part` of the budget. */
bool state_pool_takes_part(const struct state_pool *pool, int part);

/* What sequences take: for each token, and besides that at most. */
struct footprint {
    uint64_t per_token, per_sequence;
    uint64_t page; /* of one block: the size of its pages or its state */
};

struct footprint sequence_footprint(struct layer_range range, const struct backend *backend);

/* The slabs that a sequence of this many tokens cannot do without. */
uint64_t sequence_min_bytes(struct layer_range range, const struct backend *backend, size_t tokens);

/* Blocks that forget, or fold all positions into one state, cannot be forked just anywhere. Marks are the lengths at
 * which a fork is likely to be wanted, and is kept possible. */
enum snapshot_kind {
    SNAPSHOT_SHARED_PREFIX, /* where the prompt parted from an earlier one */
    SNAPSHOT_PROMPT_END,    /* near the prompt's end, since templates rewrite past replies */
    SNAPSHOT_COUNT,
};

struct sequence {
    struct state_pool *pool;
    int32_t *tokens; /* a row of a picture or a sound has a negative one, made from that file's digest */
    int length;
    size_t capacity;
    int snapshot_positions[SNAPSHOT_COUNT]; /* 0 for none. One that is set must be beyond its length */
    bool in_pass;                           /* one that is waiting, or was left */
    int drafts;                             /* so many at the end of its next feed may be taken back */
    void **states;                          /* by block, each of its mixer's own kind */
};

struct sequence *sequence_new(struct state_pool *pool);
void sequence_free(struct sequence *sequence); /* accepts NULL */

/* How many tokens at their start the two have in common, up to `max`. Of two different files they have none. */
int common_prefix(const int32_t *a, const int32_t *b, int max);

/* The longest start of `tokens` from which this sequence can be forked. */
int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count);

/* A new sequence with the first `length` tokens, as sequence_reusable() allowed, which shares what memory it can.
 * NULL if there is none for the rest. */
struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err);

/* Gives up the marks that it has yet to reach, which may let sequence_reserve() succeed. False if there are none. */
bool sequence_drop_future_snapshots(struct sequence *sequence);

/* Makes room for `count` more tokens. After a failure it may be tried again. */
MUST_USE int sequence_reserve(struct sequence *sequence, int count, struct err *err);

enum { MAX_DRAFT_TOKENS = 15 };

/* Makes room for one token and then so many guesses, if it can without anything else giving way. */
bool sequence_reserve_drafts(struct sequence *sequence, int drafts);

/* Straight after a pass: takes back its last tokens. Unless all its blocks are attention, they must be guesses. */
void sequence_rewind(struct sequence *sequence, int length);

/* Frees the memory that it keeps for later guesses. */
void sequence_free_draft_state(struct sequence *sequence);
