/* loader.h: threads that run weight transfers. A pass that waits for weights can then yield, and models that are
 * already loaded keep the backend's threads to themselves. */
#pragma once

#include "engine/memory/transfer.h"

#include <sys/queue.h>

/* Transfers that are awaited together. Zero it to start. It can be submitted again once it has ended. */
struct load_batch {
    struct transfers transfers;
    struct load_progress *progress; /* may be NULL */
    struct err fault;               /* of the first transfer that failed; the rest are then dropped */

    /* These belong to the loader. */
    TAILQ_ENTRY(load_batch) link;
    size_t begun, ended;
};

struct loader;

MUST_USE int loader_new(struct backend *backend, struct loader **ret, struct err *err);
void loader_free(struct loader *loader); /* its batches must have ended; accepts NULL */

void loader_submit(struct loader *loader, struct load_batch *load);

/* Waits up to `ms` for the batch, or for ever if that is negative. Returns whether it has ended. */
bool loader_wait(struct loader *loader, struct load_batch *load, int ms);

/* Ends the batch as `cancelled`. It waits for the transfers that are under way. */
void loader_cancel(struct loader *loader, struct load_batch *load);
