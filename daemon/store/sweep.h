/* sweep.h: deletes the files that no model lists and no pull wants, on a worker.
 *
 * A sweep goes by what the registry listed when it began. So sweeps run one at a time, and a pull's claims are let go
 * only between two of them: a blob is always either claimed or in that list. */
#pragma once

#include "store/home.h"

struct sweep {
    bool drop_partials;   /* unfinished weights are otherwise kept */
    const void *releases; /* the owner of claims that end first, or NULL */
    char *drop_annex;     /* the path of one to delete in any case, or NULL. The sweep frees it */
    void (*done)(struct sweep *sweep, uint64_t freed_bytes);

    struct store *store;
    STAILQ_ENTRY(sweep) link;
    uv_work_t work;
    struct json_object *listed, *models;
    uint64_t freed;
};

/* The sweep is borrowed until `done`, which comes later. */
void sweep_start(struct store *store, struct sweep *sweep);
