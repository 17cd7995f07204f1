/* slab.h: pieces of one size, cut from larger allocations that go back to the device as soon as they are empty.
 * KV pages and recurrent states live in these. For one thread at a time. */
#pragma once

#include "engine/memory/budget.h"

#include <sys/queue.h>

/* Shared by counting references. */
struct piece {
    struct devmem *at;
    struct slab *slab;
    int references;
};

struct slabs {
    struct account *account;
    const char *purpose;
    size_t piece_bytes;
    int per_slab;
    LIST_HEAD(, slab) with_room;
    uint64_t bytes; /* of all that it has */
};

/* A slab holds `per_slab` pieces. There is nothing to undo once every piece has been dropped. */
void slabs_init(struct slabs *slabs, struct account *account, const char *purpose, size_t piece_bytes, int per_slab);

/* NULL if there is no memory. */
struct piece *slabs_take(struct slabs *slabs, struct err *err);

static inline struct piece *piece_share(struct piece *piece)
{
    piece->references++;
    return piece;
}

void piece_drop(struct piece *piece); /* accepts NULL */
