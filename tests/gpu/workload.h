/* workload.h: an op_spec prepared to be run repeatedly on one backend, for timing; its results are ignored. It takes
 * turns among many copies of its weights, pages or state, so that none is found in a cache. */
#pragma once

#include "tests/gpu/op_spec.h"
#include "tests/unit/specimens.h"

struct workload {
    /* The caller fills these in. */
    struct backend *backend;
    struct op_spec spec;
    int rows, context;  /* `context` is the number of positions before the rows */
    size_t cycle_bytes; /* the bytes that all the turns together should read */
    int most_turns;

    int turns;
    double bytes, operations; /* of one turn: what it must read, and its multiplications and additions */

    /* The rest are private. */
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

/* Returns false if the device has too little memory. Either way, workload_done() must follow. */
bool workload_prepare(struct workload *load);
void workload_enqueue(struct workload *load, int turn);
void workload_done(struct workload *load);
