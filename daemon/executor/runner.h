/* runner.h: a model as the executor sees it: its sequences and, while it is loaded, its weights and passes. It is the
 * executor's for as long as any of its jobs is. */
#pragma once

#include "executor/aux_weights.h"
#include "executor/prefix_cache.h"
#include "executor/spec/draft_len.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"

/* A model has a pass for each of these, so that none waits for the end of another's. */
enum batch_class {
    BATCH_INTERACTIVE, /* interactive requests */
    BATCH_DECODE,      /* replies, and prompts of a few tokens */
    BATCH_PREFILL,
    BATCH_ENCODE, /* which has a climb instead; see sensing.h */
    BATCH_CLASS_COUNT,
};

static inline int batch_class_rows(enum batch_class kind)
{
    return kind == BATCH_DECODE ? SHORT_PASS_ROWS : kind == BATCH_INTERACTIVE ? HALF_PASS_ROWS : BATCH_MAX_ROWS;
}

enum { BATCH_MAX_JOBS = SHORT_PASS_ROWS };

/* A pass, and who is in it. */
struct batch {
    struct pass *pass;
    struct job *jobs[BATCH_MAX_JOBS];
    struct batch_entry entries[BATCH_MAX_JOBS];
    int count, rows;  /* zero between passes */
    uint64_t pass_ns; /* so far */
    struct encoder_pass *encoder;
    struct mm_embedding *embedding; /* that it is for */

    /* The rota's. */
    uint64_t spent;      /* of the device's time */
    uint64_t stalled_at; /* the count of useful turns when it last had to wait for the disk */
};

/* Memory to give up or take. */
struct resize {
    uint64_t expert_capacity; /* to have, or UINT64_MAX for no change */
    uint64_t forget;          /* bytes of extras, cached sequences and percepts to free */
};

struct runner {
    const struct model_info *info;
    struct state_pool *states;
    struct prefix_cache cache;
    struct encoder_cache encoder_cache;
    struct account *ram; /* for those */
    struct engine *engine;
    struct aux_weights aux;
    struct batch batches[BATCH_CLASS_COUNT];
    struct verify_costs verify_costs;

    /* The executor makes that change when asked, and has the runner until `resizing` is clear. */
    struct resize resize;
    atomic_bool resizing;
    TAILQ_ENTRY(runner) resize_link;
};

/* As engine_load(), with its passes. The caller sets `engine`, on the thread that reads it. */
MUST_USE int runner_load(struct runner *runner, const struct placement *placement, struct load_progress *progress,
                         struct engine **ret, struct err *err);

/* Frees the passes, the extras and that engine, which may be NULL. The sequences stay. */
void runner_unload(struct runner *runner, struct engine *engine);

/* Returns whether there is more of that to do. */
bool runner_resize(struct runner *runner);

/* These free a little of its least valuable memory, if they can. The first takes an extra, a cached sequence that was
 * last used before that time, a percept, or experts if it is not whole anyway. The second takes experts in any case. */
bool runner_free_some(struct runner *runner, uint64_t expendable_before);
bool runner_shrink_experts(struct runner *runner);
