/* transfer.h: brings weights from their files to their places on a device, packing them on the way. */
#pragma once

#include "family/model.h"

#include <stdatomic.h>

/* How another thread follows a load, and stops it. */
struct load_watch {
    _Atomic uint64_t done, total; /* bytes */
    atomic_bool cancelled;
};

/* What its first `rows` take on a device. */
size_t weight_bytes(const struct weight *weight, int rows);

/* Zero it to start, and free `each`. */
struct transfers {
    struct transfer *each;
    size_t count, capacity;
};

void transfers_add(struct transfers *transfers, struct weight weight, struct devmem *to);

/* Runs them all, on threads of its own, so that models already loaded keep the backend's. */
MUST_USE int transfers_run(const struct transfers *transfers, struct backend *backend, struct load_watch *watch,
                           struct err *err);
