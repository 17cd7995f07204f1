/* slab.h: pieces of one size, cut from larger allocations that go back to the device as soon as they are empty.
 * KV pages and recurrent states live in these. For one thread at a time. */
#pragma once

#include "engine/memory/budget.h"

#include <sys/queue.h>

/* Shared by counting references. */
struct page {
    struct devmem *at;
    struct slab *slab;
    int references;
};

struct slabs {
    struct account *account;
    const char *purpose;
    size_t page_bytes;
    int per_slab;
    LIST_HEAD(, slab) with_room;
    uint64_t bytes; /* of all that it has */
};

/* A slab holds `per_slab` pieces. There is nothing to undo once every piece has been dropped. */
void slabs_init(struct slabs *slabs, struct account *account, const char *purpose, size_t page_bytes, int per_slab);

/* NULL if there is no memory. */
struct page *slabs_take(struct slabs *slabs, struct err *err);

static inline struct page *page_ref(struct page *page)
{
    page->references++;
    return page;
}

void page_unref(struct page *page); /* accepts NULL */
