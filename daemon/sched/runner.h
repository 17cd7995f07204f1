/* runner.h: a loaded model, as the executor sees it. It is the executor's for as long as any of its jobs is. */
#pragma once

#include "engine/engine.h"
#include "sched/profile.h"
#include "sched/prompt_cache.h"

/* Jobs that share a pass. Others wait for one of them to end. */
enum { BATCH_MAX_JOBS = 16 };

/* A pass, and who is in it. */
struct batch {
    struct pass *pass; /* made on first use */
    struct job *jobs[BATCH_MAX_JOBS];
    struct feed feeds[BATCH_MAX_JOBS];
    int count, rows; /* zero between passes */
    uint64_t last_turn;
};

struct runner {
    const struct profile *profile;
    struct engine *engine;
    struct state_pool *states;
    struct prompt_cache cache;
    struct batch interactive, ordinary; /* two, so that the first need not wait for the end of a long pass */

    /* A change to the experts' room, which the executor makes when asked. It has the runner until `resizing` is clear.
     */
    uint64_t room;
    atomic_bool resizing;
    TAILQ_ENTRY(runner) resize_link;
};
