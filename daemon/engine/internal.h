/* internal.h: the insides of an engine and of a pass, for this folder and its layers. */
#pragma once

#include "engine/engine.h"
#include "engine/lookup.h"

struct engine {
    const struct model *model;
    struct layer_range range;
    struct account *account;
    struct backend *backend;
    struct mem_range expert_bytes;
    struct weights *weights;
    struct allocation scratch; /* for whichever step is running, or for the LM head */
    struct devmem *workspace;  /* the end of `scratch`, where the backend converts a matmul's input */
    float *logits;             /* [vocabulary], on the host */
    _Atomic uint64_t expert_hits, expert_misses;
    struct engine *cpu_part; /* NULL, or the engine that runs the stages before `range` on the CPU */
    struct cpu_experts cpu_experts;
};

/* Starts a load that weights_await() completes. Free the engine even after a failure. */
MUST_USE int engine_begin(struct layer_range range, const struct placement *placement, struct load_progress *progress,
                          struct engine **ret, struct err *err);

/* A pass, or one slice of a long pass. The first slice stands for the whole. */
struct pass {
    struct engine *engine;
    struct allocation memory;
    int capacity;            /* in rows */
    struct devmem *x;        /* [capacity][streams][hidden_size]: the residual streams */
    struct devmem *normed;   /* [capacity][hidden_size]: the block's normalized input */
    struct devmem *sum;      /* like x: the sum of parallel branches so far */
    struct devmem *branch;   /* like normed: a mixer's output, if its add cannot be fused */
    struct devmem *gates;    /* [capacity][streams]: the block's gate, before the sigmoid */
    struct devmem *carried;  /* what one step of a block leaves for the next, beside `normed` */
    struct devmem *embedded; /* like normed: the tokens' embeddings, if a block reads them */

    const struct batch_entry *entries;
    int entry_count, rows;
    int block, step;  /* where the next call of pass_advance() begins */
    bool block_begun; /* block_begin() has run for `block` */
    int rows_done;    /* by a step that takes only some rows at a time */
    struct lookup lookups[MAX_TABLES];

    struct pass *first, *next; /* the slices in order. They take turns, so each has done a step before any goes on */
    struct batch_entry part;   /* of a long pass's entry */

    /* The rest is used in the first slice only. */
    struct pass *current; /* the slice that takes the next step */
    struct expert_stream stream;
    struct cpu_expert_list cpu_list;
    struct choice *choices; /* the router's for all the slices, downloaded for the stream */
    size_t choice_capacity;
    struct pass *cpu_part; /* the pass of the engine's `cpu_part` */
    bool in_cpu_part;
    uint64_t borrowed; /* the bytes that a long pass has taken from the expert caches */
};

/* Applies `norm` and the LM head to rows that it may overwrite. The logits are left in the scratch. */
void engine_predict(struct engine *engine, struct devmem *x, int rows, struct norm norm);
const float *engine_logits(struct engine *engine, int index);

/* The device memory of a pass with that capacity. */
size_t pass_bytes(struct layer_range range, int rows);

/* Writes `scale` times the matmul of the input with one matrix to `out`. */
void engine_matmul(const struct engine *engine, struct input input, struct linear linear, struct devmem *out,
                   float scale);
