/* mixer.h: the inside of an engine, and what it needs to know about a kind of block. A new kind is one file that fills
 * in this table, and one row in engine.c. */
#pragma once

#include "engine/engine.h"
#include "engine/memory/cpu_experts.h"

struct engine {
    const struct model *model;
    struct layer_range range;
    struct account *account;
    struct backend *backend;
    struct mem_range expert_bytes;
    struct weights *weights;
    struct allocation scratch; /* for whichever step is running, or the head */
    struct devmem *spare;      /* the end of that */
    float *logits;             /* [vocabulary], on the host */
    _Atomic uint64_t expert_hits, expert_misses;
    struct engine *cpu_part; /* runs the stages before its own, on the host */
    struct cpu_experts cpu_experts;
};

/* Leaves its weights to be awaited. Free it even after a failure. */
MUST_USE int engine_begin(struct layer_range range, const struct placement *placement, struct load_progress *progress,
                          struct engine **ret, struct err *err);

struct pass {
    struct engine *engine;
    struct allocation memory;
    int capacity;              /* in rows */
    struct devmem *x, *normed; /* [capacity][width] */
    struct devmem *carried;    /* what one step of a block leaves for the next, beside `normed` */

    const struct batch_entry *entries;
    int entry_count, rows;
    int block, step;             /* that come next */
    int rows_done;               /* by a step that takes a few at a time */
    struct expert_stream stream; /* under way if any are left */
    struct choice *choices;      /* on the host, for those */

    struct pass *cpu_part; /* of the engine's front */
    bool in_cpu_part;
};

/* Runs the head, after that norm, on rows that it may overwrite. The logits are left in the scratch. */
void engine_predict(struct engine *engine, struct devmem *x, int rows, struct norm norm);
const float *engine_logits(struct engine *engine, int index);

/* The size of a pass's memory. */
size_t pass_bytes(struct layer_range range, int rows);

/* One step of a pass. */
struct layer_ctx {
    struct pass *pass;
    const struct block *block;
    struct input input; /* the residual stream, with the block's norm */
    struct devmem *scratch;
    struct err *err;
    bool again;              /* the step has more to do */
    enum pass_status status; /* PASS_GOING, unless the step says otherwise */
};

/* Takes `floats` for each row of the batch from the turn's scratch, up to MAX_SCRATCH_PARTS times. */
struct devmem *layer_scratch(struct layer_ctx *ctx, size_t floats);
enum { MAX_SCRATCH_PARTS = 8 };

/* The batch's rows at `x`, with no norm. */
struct input layer_input(const struct layer_ctx *ctx, struct devmem *x);

/* Multiplies into scratch. */
struct devmem *layer_project(struct layer_ctx *ctx, struct input input, struct linear linear);

/* These add to the residual stream, with the block's scale. The second takes scratch as wide as the MLP. */
void layer_add(const struct layer_ctx *ctx, struct devmem *x, struct linear linear);
void layer_add_mlp(struct layer_ctx *ctx, struct input input, const struct dense *dense);

struct state_pool {
    const struct model *model;
    struct account *account;
    struct account *host;
    int cpu_blocks;
    struct slabs slabs[]; /* one for each size in use, then zeroed ones */
};

/* What a block remembers of one sequence. A NULL state is an empty one. */
struct layer_state {
    const struct sequence *sequence;
    const struct block *block;
    void **state;
};

/* Where it lies, and the slabs there for pieces of this size. A block may use one size. */
struct backend *layer_state_backend(const struct layer_state *memory);
struct slabs *layer_state_slabs(const struct layer_state *memory, size_t page_bytes);

struct state_kind {
    void (*free)(void *state);

    /* The longest fork of at most `length` positions. */
    int (*reusable)(const struct layer_state *memory, int length);

    /* These two may leave a half-built state on failure, which is still freed. */
    int (*fork)(const struct layer_state *memory, int length, void **ret, struct err *err);
    int (*reserve)(const struct layer_state *memory, int count, struct err *err);

    struct footprint (*footprint)(const struct backend *backend, const struct block *block);

    /* NULL if what lies past a sequence's length is simply overwritten. The first takes it to just after so many of its
     * guesses, and the second frees what it has for guesses. */
    void (*accept_drafts)(void *state, int count);
    void (*free_draft_state)(void *state);
};

/* For each row of a batch. */
struct needs {
    size_t scratch; /* floats */
    size_t spare;   /* bytes, for inputs wider than the model */
    size_t carried; /* floats */
};

struct mixer_kind {
    struct needs (*needs)(const struct model *model, const struct block *block);

    /* In order, and then NULL. Together they add the block's output to the residual stream. */
    void (*steps[4])(struct layer_ctx *ctx);

    const struct state_kind *state; /* NULL if it remembers nothing */
};

extern const struct mixer_kind mixer_attention, mixer_dense, mixer_mixture, mixer_mamba;

const struct mixer_kind *mixer_of(const struct block *block);
