/* sequence.h: the tokens that have been through a model, with each block's KV cache or recurrent state. Sequences need
 * the model's description but not its weights. All sequences of one pool belong to one thread at a time. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/slab.h"

/* The memory of a model's sequences, which is allocated in slabs of about STATE_SLAB_BYTES. */
struct state_pool;
enum { STATE_SLAB_BYTES = 2 << 20 };

/* The model and the account are borrowed. */
struct state_pool *state_pool_new(const struct model *model, struct account *account);
void state_pool_free(struct state_pool *pool); /* free its sequences first; accepts NULL */

/* Keeps the state of the model's first blocks, those of `cpu_part`, in RAM. The pool must have no sequences. */
void state_pool_split(struct state_pool *pool, struct layer_range cpu_part, struct account *host);

/* The bytes on the pool's own account, which leaves out those of a CPU part. */
uint64_t state_pool_bytes(const struct state_pool *pool);

/* Whether state_pool_bytes() is more than 1/`part` of the budget, and so many bytes besides. */
bool state_pool_takes_part(const struct state_pool *pool, int part, uint64_t besides);

/* Returns a text, to be freed, that names the kernels that compute each block's state and lay it out. */
char *state_pool_devices(const struct state_pool *pool);

/* The memory of a sequence: so much for each token, and at most so much besides. */
struct footprint {
    uint64_t per_token, per_sequence;
    uint64_t snapshots; /* the part of `per_sequence` that is given up when memory is short */
    uint64_t per_row;   /* what each row of a pass takes until the pass ends, even in a block with a sliding window */
    uint64_t page;      /* for a single block: the size of one KV page, or of its recurrent state */
};

struct footprint sequence_footprint(struct layer_range range, const struct backend *backend);

/* The bytes of the slabs that a sequence of this many tokens cannot do without. */
uint64_t sequence_min_bytes(struct layer_range range, const struct backend *backend, size_t tokens);

/* A sliding window forgets, and a recurrent state cannot be rewound, so such blocks cannot be forked at just any
 * length. They keep a snapshot at a few positions where a fork is likely to be wanted.
 * The later slots are worth less. */
enum snapshot_slot {
    SNAPSHOT_PROMPT_END,                 /* near the prompt's end, since templates rewrite past replies */
    SNAPSHOT_SYSTEM_END,                 /* where another conversation would diverge */
    SNAPSHOT_EXTRA,                      /* the first of the slots for any other position */
    SNAPSHOT_REPLY = SNAPSHOT_EXTRA + 2, /* within a long reply */
    SNAPSHOT_SPARE, /* the first of the slots that use only spare memory, and are in no footprint */
    SNAPSHOT_COUNT = SNAPSHOT_SPARE + 32,
};

struct sequence {
    struct state_pool *pool;
    int32_t *tokens; /* a row of media has a negative token, made from the file's digest */
    int length;
    size_t capacity;
    int snapshot_positions[SNAPSHOT_COUNT]; /* 0 for none. A new one must lie beyond `length` */
    bool in_pass;                           /* a pass that has it has begun and not finished */
    int drafts;                             /* this many rows at the end of its next batch entry are draft tokens */
    void **states;                          /* by block, of that block's state_kind */
};

struct sequence *sequence_new(struct state_pool *pool);
void sequence_free(struct sequence *sequence); /* accepts NULL */

/* The length of the common prefix, up to `max`. It never ends inside the rows of two different media files. */
int common_prefix(const int32_t *a, const int32_t *b, int max);

/* The length of the longest prefix of `tokens` at which this sequence can be forked. */
int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count);

/* A new sequence with the first `length` tokens, which sequence_reusable() must have allowed. It shares what pages it
 * can. NULL if there is no memory for the rest. */
struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err);

/* Moves a slot's snapshot to the sequence's end, between passes. If memory is short, it leaves the slot empty. */
void sequence_take_snapshot(struct sequence *sequence, int slot);

/* Replaces `snapshot_positions`, and frees what only the snapshots that are left out held. A pass may be under way. */
void sequence_set_snapshots(struct sequence *sequence, const int positions[SNAPSHOT_COUNT]);

/* Empties one slot in the same way. False if it was empty. */
bool sequence_drop_snapshot(struct sequence *sequence, int slot);

/* Empties all the spare slots. False if they were empty. */
bool sequence_drop_spare(struct sequence *sequence);

/* How many of the spare slots the budget has room for now, and the most that those in use take. */
int sequence_spare_room(const struct sequence *sequence);
uint64_t sequence_spare_bytes(const struct sequence *sequence);

/* Makes room for `count` more tokens. After a failure it may be tried again. */
MUST_USE int sequence_reserve(struct sequence *sequence, int count, struct err *err);

/* Frees the room that was reserved and not used, and the pages that have left a sliding window. No pass may be under
 * way. */
void sequence_unreserve(struct sequence *sequence);

enum { MAX_DRAFT_TOKENS = 15 };

/* Makes room for one token and then `drafts` draft tokens. False if that would need anything to be evicted. */
bool sequence_reserve_drafts(struct sequence *sequence, int drafts);

/* Takes the sequence back to `length`, straight after a pass. Unless every block is attention, only draft tokens can be
 * taken back. */
void sequence_rewind(struct sequence *sequence, int length);

/* Frees the recurrent states that are kept for verifying later drafts. */
void sequence_free_draft_state(struct sequence *sequence);

/* A piece of a sequence's state that can be copied to the host and back. It is either the KV pages that end at `end` in
 * the blocks that forget nothing, or a snapshot: all else that is needed to go on from `end`. */
struct sequence_part {
    int end;
    bool snapshot;
};

/* A model that can be forked at any length has a snapshot of 0 bytes at the end of a page. */
size_t sequence_part_bytes(const struct sequence *sequence, struct sequence_part part);

/* For a snapshot, sequence_reusable() must have allowed its position. A pass may be under way. */
void sequence_export(const struct sequence *sequence, struct sequence_part part, void *to);

/* A new sequence to import into, which starts with the full KV pages of this one. */
struct sequence *sequence_share_pages(const struct sequence *sequence);

/* Adds the next part of a sequence whose tokens are `tokens`. It can be used once its pages and any snapshot are in.
 * After a failure it may be tried again, also with the parts before. */
MUST_USE int sequence_import(struct sequence *sequence, struct sequence_part part, const int32_t *tokens,
                             const void *from, struct err *err);
