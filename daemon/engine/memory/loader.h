/* loader.h: threads that run transfers, so that whoever waits for weights can do something else, and so that models
 * that are already loaded keep the backend's threads. */
#pragma once

#include "engine/memory/transfer.h"

#include <sys/queue.h>

/* Transfers that are awaited together. Zero it to start; it can be used again once it has ended. */
struct load_batch {
    struct transfers transfers;
    struct load_progress *progress; /* may be NULL */
    struct err fault;               /* of the first that failed, after which the rest are dropped */

    /* The loader's. */
    TAILQ_ENTRY(load_batch) link;
    size_t begun, ended;
};

struct loader;

MUST_USE int loader_new(struct backend *backend, struct loader **ret, struct err *err);
void loader_free(struct loader *loader); /* after its errands have ended; accepts NULL */

void loader_submit(struct loader *loader, struct load_batch *load);

/* Whether it has ended, after waiting for that up to so many milliseconds, or for ever if that is negative. */
bool loader_wait(struct loader *loader, struct load_batch *load, int ms);

/* Ends it as `cancelled`, which takes as long as the transfers under way do. */
void loader_cancel(struct loader *loader, struct load_batch *load);
