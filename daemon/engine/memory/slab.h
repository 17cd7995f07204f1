/* slab.h: pages of one size, cut from larger allocations that go back to the device as soon as they are empty. The KV
 * cache and recurrent states live in these. For one thread at a time. */
#pragma once

#include "engine/memory/budget.h"

#include <sys/queue.h>

/* A reference-counted page. */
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
    uint64_t bytes; /* of all the slabs */
};

/* Each slab holds `per_slab` pages. Nothing is left to free once every page has been unreferenced. */
void slabs_init(struct slabs *slabs, struct account *account, const char *purpose, size_t page_bytes, int per_slab);

/* A new page with one reference, or NULL if there is no memory. */
struct page *slabs_take(struct slabs *slabs, struct err *err);

static inline struct page *page_ref(struct page *page)
{
    page->references++;
    return page;
}

void page_unref(struct page *page); /* accepts NULL */
