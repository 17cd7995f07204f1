/* runner.h: a model as the executor sees it: its sequences and, while it is loaded, its weights and passes. It is the
 * executor's for as long as any of its jobs is. */
#pragma once

#include "executor/aux_weights.h"
#include "executor/prefix_cache.h"
#include "executor/spec/draft_len.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"

/* A model has a pass for each of these, so that none waits for the end of another's. */
enum lane {
    LANE_URGENT, /* interactive requests */
    LANE_BRIEF,  /* replies, and prompts of a few tokens */
    LANE_PROMPTS,
    LANE_MEDIA, /* which has a climb instead; see sensing.h */
    LANE_COUNT,
};

static inline int lane_rows(enum lane lane)
{
    return lane == LANE_BRIEF ? SHORT_PASS_ROWS : lane == LANE_URGENT ? HALF_PASS_ROWS : BATCH_MAX_ROWS;
}

enum { BATCH_MAX_JOBS = SHORT_PASS_ROWS };

/* A pass, and who is in it. */
struct batch {
    struct pass *pass;
    struct job *jobs[BATCH_MAX_JOBS];
    struct feed feeds[BATCH_MAX_JOBS];
    int count, rows;  /* zero between passes */
    uint64_t pass_ns; /* so far */
    struct climb *climb;
    struct percept *percept; /* that it is for */

    /* The rota's. */
    uint64_t spent;      /* of the device's time */
    uint64_t stalled_at; /* the count of useful turns when it last had to wait for the disk */
};

/* Memory to give up or take. */
struct resize {
    uint64_t expert_room; /* to have, or UINT64_MAX for no change */
    uint64_t forget;      /* bytes of extras, cached sequences and percepts to free */
};

struct runner {
    const struct profile *profile;
    struct state_pool *states;
    struct prompt_cache cache;
    struct percepts percepts;
    struct account *ram; /* for those */
    struct engine *engine;
    struct extras extras;
    struct batch batches[LANE_COUNT];
    struct tariff tariff;

    /* The executor makes that change when asked, and has the runner until `resizing` is clear. */
    struct resize resize;
    atomic_bool resizing;
    TAILQ_ENTRY(runner) resize_link;
};

/* As engine_load(), with its passes. The caller sets `engine`, on the thread that reads it. */
MUST_USE int runner_load(struct runner *runner, const struct placement *placement, struct load_watch *watch,
                         struct engine **ret, struct err *err);

/* Frees the passes, the extras and that engine, which may be NULL. The sequences stay. */
void runner_unload(struct runner *runner, struct engine *engine);

/* Returns whether there is more of that to do. */
bool runner_resize(struct runner *runner);

/* These free a little of its least valuable memory, if they can. The first takes an extra, a cached sequence that was
 * last used before that time, a percept, or experts if it is not whole anyway. The second takes experts in any case. */
bool runner_give_way(struct runner *runner, uint64_t expendable_before);
bool runner_pare_down(struct runner *runner);
