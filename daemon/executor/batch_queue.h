/* batch_queue.h: whose turn it is on a device: which jobs start, which batch runs next, and who is first in it. On the
 * executor's thread. */
#pragma once

#include "executor/job.h"

struct rota {
    struct jobs waiting, started; /* each by age */
    bool changed;                 /* since it last looked for jobs to start */
    uint64_t spent;               /* by the last batch, before its turn */
    uint64_t useful_turns;
    struct job **lineup;
    size_t lineup_capacity;
};

void rota_init(struct rota *rota);
void rota_done(struct rota *rota);

void rota_add(struct rota *rota, struct job *job);
void rota_remove(struct rota *rota, struct job *job); /* one that is in no pass */

/* Gives one batch a turn of some tens of milliseconds, if any has work. */
void rota_turn(struct rota *rota);
