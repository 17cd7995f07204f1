/* expert_stream.h: a pass's way through the experts that it has chosen in one block, when some are not in memory. Each
 * round runs those that are there while the next ones are read, so any number of experts get through any number of
 * slots. */
#pragma once

#include "engine/memory/expert_cache.h"

/* Zero it to start. */
struct rounds {
    struct expert_table *table;
    bool streaming; /* a prompt, which uses most experts once, and so must not push out those that replies use */

    struct demand {
        int expert, rows;
    } left[MAX_EXPERTS]; /* not yet run */
    int left_count;
    struct slot *coming[MAX_EXPERTS], *present[MAX_EXPERTS]; /* pinned: being read; to be run in this round */
    int coming_count, present_count;
    struct errand errand;
};

/* Returns how many of the choices are of experts that are not there. */
int rounds_begin(struct rounds *rounds, struct expert_table *table, const struct choice *choices, int rows,
                 bool streaming);

/* Ends the last round, starts what reads it can, and makes `present` the experts to run now. Those are none if a
 * moment's wait has brought none, and the last if it leaves `left_count` at 0. */
MUST_USE int rounds_next(struct rounds *rounds, struct err *err);

/* Lets go of all slots, whether or not the rounds are over. */
void rounds_end(struct rounds *rounds);
