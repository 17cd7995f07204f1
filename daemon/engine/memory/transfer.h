/* transfer.h: brings weights from their files to their places on a device, packing them on the way; or
 * takes packed ones between RAM and a GPU. */
#pragma once

#include "models/model.h"

#include <stdatomic.h>

/* How another thread follows a load, and stops it. */
struct load_progress {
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

/* `host` is NULL, or RAM that gets the same bytes. */
void transfers_add(struct transfers *transfers, struct weight weight, struct devmem *to, void *host);

enum direction { TO_DEVICE, TO_HOST };
void transfers_add_copy(struct transfers *transfers, enum direction direction, struct devmem *device, void *host,
                        size_t size);

/* What running them all will add to a watch's `done`. */
uint64_t transfers_bytes(const struct transfers *transfers);

/* Runs one of them, and blocks. The watch may be NULL. */
MUST_USE int transfers_run(const struct transfers *transfers, size_t index, struct backend *backend,
                           struct staging *staging, struct load_progress *progress, struct err *err);
