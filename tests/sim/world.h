/* world.h: the scheduler's surroundings, on one thread and from a seed. It stands in for libuv's loop, clock, workers
 * and threads, and for the loader. All of sched/ and the rest of engine/ are the real ones. */
#pragma once

#include "tests/unit/support.h"

struct world {
    uint64_t seed;
    uint64_t now;       /* nanoseconds */
    int fault_rarity;   /* one large allocation or read in this many fails; 0 for none */
    int executor_share; /* how often the device goes ahead of the loop and the workers: at 0, never */
    int most_works;     /* that have been queued for the workers at once */
    int loads;          /* of a model's weights, that have begun */
};

extern struct world world;

void world_begin(uint64_t seed);

/* From 0 to limit - 1. */
int world_random(int limit);

bool world_faults(void);

/* Lets one thread, chosen by chance, do its next thing. False if all are waiting, if only for a timer. */
bool world_step(void);
