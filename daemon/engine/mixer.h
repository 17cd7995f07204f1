/* mixer.h: the inside of an engine, and what it needs to know about a kind of block. A new kind is one file that fills
 * in this table, and one row in engine.c. */
#pragma once

#include "engine/engine.h"

struct engine {
    const struct model *model;
    struct account *account;
    struct backend *backend;
    struct weights *weights;
    struct slabs *pages; /* one for each size of page in use, then zeroed ones */

    struct allocation memory;
    struct devmem *x, *normed; /* [BATCH_MAX_ROWS][width] */
    struct devmem *scratch;    /* the running block's, or the head's */
    float *logits;             /* [vocabulary], on the host */
    _Atomic uint64_t expert_hits;
};

/* One block's turn in a pass. */
struct turn {
    const struct pass *pass;
    const struct block *block;
    int index;
    struct input input; /* the residual stream, with the block's norm */
    struct devmem *scratch;
};

/* Takes `floats` for each row of the batch from the turn's scratch. */
static inline struct devmem *turn_scratch(struct turn *turn, size_t floats)
{
    struct devmem *taken = turn->scratch;
    turn->scratch = devmem_at(taken, roundup(turn->input.rows * floats * sizeof(float), 64));
    return taken;
}

/* How many times a turn may call that. */
enum { MAX_SCRATCH_PARTS = 8 };

/* What a block remembers of one sequence. A NULL state is an empty one. */
struct state_kind {
    void (*free)(void *state);

    /* The longest fork of at most `length` positions. */
    int (*reusable)(const struct block *block, const void *state, int length);

    /* These two may leave a half-built state on failure, which is still freed. */
    int (*fork)(struct engine *engine, int index, const void *state, int length, void **ret, struct err *err);
    int (*reserve)(struct engine *engine, int index, void **state, int length, int count, struct err *err);
};

struct mixer_kind {
    size_t (*scratch_floats)(const struct model *model, const struct block *block); /* for each row */

    /* Adds the block's output to the residual stream. */
    void (*run)(struct turn *turn);

    const struct state_kind *state; /* NULL if it remembers nothing */
};

extern const struct mixer_kind mixer_attention, mixer_dense, mixer_mixture;

const struct mixer_kind *mixer_of(const struct block *block);
