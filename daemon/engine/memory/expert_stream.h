/* expert_stream.h: a pass's way through the experts that it has chosen in one block, when some are not in memory. Each
 * round runs those that are there while the next ones are read, so any number of experts get through any number of
 * slots. */
#pragma once

#include "engine/memory/expert_cache.h"

/* Zero it to start. */
struct expert_stream {
    struct expert_cache *cache;
    bool is_prefill; /* a prompt, which uses most experts once, and so must not push out those that replies use */

    struct needed_expert {
        int expert, rows;
    } pending[MAX_EXPERTS]; /* not yet run */
    int pending_count;
    struct slot *loading[MAX_EXPERTS], *runnable[MAX_EXPERTS]; /* pinned: being read; to be run in this round */
    int loading_count, runnable_count;
    struct load_batch load;
};

/* Returns how many of the choices are of experts that are not there. */
int expert_stream_begin(struct expert_stream *stream, struct expert_cache *cache, const struct choice *choices,
                        int rows, bool is_prefill);

/* Ends the last round, starts what reads it can, and makes `runnable` the experts to run now. Those are none if a
 * moment's wait has brought none, and the last if it leaves `pending_count` at 0. */
MUST_USE int expert_stream_next(struct expert_stream *stream, struct err *err);

/* Lets go of all slots, whether or not the rounds are over. */
void expert_stream_end(struct expert_stream *stream);
