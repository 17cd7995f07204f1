/* runner.h: a model as the executor sees it: its sequences and, while it is loaded, its weights and passes. It belongs
 * to the executor's thread for as long as any of its jobs does. */
#pragma once

#include "executor/aux_weights.h"
#include "executor/prefix_cache.h"
#include "executor/spec/draft_len.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"

/* A model has one batch of each class, with a pass of its own, so that none waits for another to end. */
enum batch_class {
    BATCH_INTERACTIVE, /* interactive requests */
    BATCH_DECODE,      /* replies, and prompts of a few tokens */
    BATCH_PREFILL,
    BATCH_LONG_PREFILL, /* one long prompt, if experts are missing. Its pass exists only while it runs (long_pass.h) */
    BATCH_ENCODE,       /* media, with an encoder pass in place of a forward pass; see encode.h */
    BATCH_CLASS_COUNT,
};

static inline int batch_class_rows(enum batch_class kind)
{
    return kind == BATCH_DECODE ? SHORT_PASS_ROWS : kind == BATCH_INTERACTIVE ? HALF_PASS_ROWS : BATCH_MAX_ROWS;
}

enum { BATCH_MAX_JOBS = SHORT_PASS_ROWS };

/* A pass, and the jobs in it. */
struct batch {
    struct pass *pass;
    struct job *jobs[BATCH_MAX_JOBS];
    struct batch_entry entries[BATCH_MAX_JOBS];
    int count, rows;  /* zero between passes */
    int predicted;    /* the rows of a finished pass that the LM head has had its turn at */
    uint64_t pass_ns; /* the time that the pass has taken so far */
    struct encoder_pass *encoder;
    struct mm_embedding *embedding; /* what the encoder pass is computing */

    /* These belong to the batch queue. */
    uint64_t spent;      /* the device time that it has had */
    uint64_t stalled_at; /* the queue's `useful_slices` when it last had to wait for the disk */
};

/* A change to a runner's memory. */
struct resize {
    uint64_t expert_capacity; /* the bytes of expert slots to have, or UINT64_MAX for no change */
    uint64_t forget;          /* the bytes of aux weights, cached sequences and cached embeddings to free */
};

struct runner {
    const struct model_info *info;
    struct state_pool *states;
    struct prefix_cache cache;
    struct {
        struct disk_cache *cache; /* NULL if prompts are not kept on disk */
        char *folder, *weights;   /* the model's folder there, and a text that changes with its weights */
    } disk;
    struct encoder_cache encoder_cache;
    struct account *ram; /* the account in RAM for media embeddings, and for the prompt cache's buffers */
    struct engine *engine;
    struct aux_weights aux;
    struct batch batches[BATCH_CLASS_COUNT];
    struct verify_costs verify_costs;

    /* Set by executor_resize(). The runner belongs to the executor until `resizing` is clear. */
    struct resize resize;
    atomic_bool resizing;
    TAILQ_ENTRY(runner) resize_link;
};

/* Calls engine_load(), and creates the passes. The caller sets `engine`, on the thread that reads it. */
MUST_USE int runner_load(struct runner *runner, const struct placement *placement, struct load_progress *progress,
                         struct engine **ret, struct err *err);

/* Frees the passes, the aux weights and `engine`, which may be NULL. The sequences stay. */
void runner_unload(struct runner *runner, struct engine *engine);

/* Carries out `resize`, or a part of it. Returns whether there is more to do. */
bool runner_resize(struct runner *runner);

/* Each frees a little memory, and returns false if it cannot. runner_free_some() takes the least valuable: aux weights,
 * a cached sequence last used before `expendable_before`, a cached embedding, or experts if some are missing anyway.
 * runner_shrink_experts() takes experts in any case. */
bool runner_free_some(struct runner *runner, uint64_t expendable_before);
bool runner_shrink_experts(struct runner *runner);
