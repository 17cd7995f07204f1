#include "engine/memory/slab.h"

#include "proto/util/mem.h"

struct slab {
    struct slabs *owner;
    LIST_ENTRY(slab) link;
    struct allocation memory;
    int taken;
    struct page pages[];
};

void slabs_init(struct slabs *slabs, struct account *account, const char *purpose, size_t page_bytes, int per_slab)
{
    *slabs = (struct slabs){ account, purpose, page_bytes, per_slab };
}

struct page *slabs_take(struct slabs *slabs, struct err *err)
{
    struct slab *slab = LIST_FIRST(&slabs->with_room);
    if (!slab) {
        struct allocation memory;
        if (account_allocate(slabs->account, slabs->page_bytes * slabs->per_slab, slabs->purpose, &memory, err) < 0)
            return NULL;
        slab = xcalloc(1, sizeof *slab + slabs->per_slab * sizeof *slab->pages);
        slab->owner = slabs;
        slab->memory = memory;
        slabs->bytes += memory.size;
        LIST_INSERT_HEAD(&slabs->with_room, slab, link);
    }
    size_t index = 0;
    while (slab->pages[index].references)
        index++;
    slab->pages[index] = (struct page){ devmem_at(slab->memory.at, index * slabs->page_bytes), slab, 1 };
    if (++slab->taken == slabs->per_slab)
        LIST_REMOVE(slab, link);
    return &slab->pages[index];
}

void page_unref(struct page *page)
{
    if (!page || --page->references)
        return;
    struct slab *slab = page->slab;
    if (slab->taken-- == slab->owner->per_slab)
        LIST_INSERT_HEAD(&slab->owner->with_room, slab, link);
    if (slab->taken == 0) {
        LIST_REMOVE(slab, link);
        slab->owner->bytes -= slab->memory.size;
        account_release(slab->owner->account, &slab->memory);
        free(slab);
    }
}
