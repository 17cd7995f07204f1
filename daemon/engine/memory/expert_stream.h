/* expert_stream.h: runs the experts that a pass has chosen in one block, when some are not in memory. Each round runs
 * the experts that are cached while the next ones are loaded, so any number of experts gets through any number of
 * slots. */
#pragma once

#include "engine/memory/expert_cache.h"

/* Zero it to start. */
struct expert_stream {
    struct expert_cache *cache; /* NULL unless the stream is under way */
    bool is_prefill;            /* a prefill uses most experts once, so it must not evict those that decoding uses */
    int max_loading;            /* experts in one round */

    struct needed_expert {
        int expert, rows;
    } pending[MAX_EXPERTS]; /* the experts that have not run yet */
    int pending_count;
    struct slot *loading[MAX_EXPERTS],
        *runnable[MAX_EXPERTS]; /* pinned slots: being filled, and to run in this round */
    int loading_count, runnable_count;
    struct load_batch load;
};

/* Returns how many of the choices are cache misses. */
int expert_stream_begin(struct expert_stream *stream, struct expert_cache *cache, const struct choice *choices,
                        int rows, bool is_prefill);

/* Ends the last round, starts what loads it can, and fills `runnable` for the next round. `runnable` is empty if
 * nothing has arrived, which with `may_wait` is after a brief wait. The round is the last if `pending_count` is then
 * 0. */
MUST_USE int expert_stream_next(struct expert_stream *stream, bool may_wait, struct err *err);

/* Unpins every slot and cancels any load, whether or not all the experts have run. */
void expert_stream_end(struct expert_stream *stream);
