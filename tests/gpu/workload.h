/* workload.h: a piece made ready to be run again and again on one backend, with no thought for its results. It has many
 * copies of its weights, pages or state, and takes them in turn, so that none is found in a cache. */
#pragma once

#include "tests/gpu/op_spec.h"
#include "tests/unit/specimens.h"

struct workload {
    /* The caller fills these in. */
    struct backend *backend;
    struct op_spec spec;
    int rows, context;  /* the second is the positions before the rows */
    size_t cycle_bytes; /* what all the turns should read between them */
    int most_turns;

    int turns;
    double bytes, operations; /* of one turn: what it must read, and its multiplications and additions */

    /* The rest are its own. */
    struct bench bench;
    struct {
        struct devmem *memory;
        size_t size;
    } allocations[16];
    int allocation_count;
    bool out_of_memory;
    struct devmem *copies; /* each `stride` after the last */
    size_t stride;
    struct devmem *x, *normed, *workspace, *hidden, *results, *out, *vector, *table, *choices;
};

/* False if the device has no room for it. Either way, workload_done() must follow. */
bool workload_prepare(struct workload *load);
void workload_enqueue(struct workload *load, int turn);
void workload_done(struct workload *load);
