#include "engine/memory/slab.h"

#include "base/mem.h"

struct slab {
    struct slabs *owner;
    LIST_ENTRY(slab) link;
    struct allocation memory;
    int taken;
    struct piece pieces[];
};

void slabs_init(struct slabs *slabs, struct account *account, const char *purpose, size_t piece_bytes, int per_slab)
{
    *slabs = (struct slabs){ account, purpose, piece_bytes, per_slab };
}

struct piece *slabs_take(struct slabs *slabs, struct err *err)
{
    struct slab *slab = LIST_FIRST(&slabs->with_room);
    if (!slab) {
        struct allocation memory;
        if (account_allocate(slabs->account, slabs->piece_bytes * slabs->per_slab, slabs->purpose, &memory, err) < 0)
            return NULL;
        slab = xcalloc(1, sizeof *slab + slabs->per_slab * sizeof *slab->pieces);
        slab->owner = slabs;
        slab->memory = memory;
        slabs->bytes += memory.size;
        LIST_INSERT_HEAD(&slabs->with_room, slab, link);
    }
    size_t index = 0;
    while (slab->pieces[index].references)
        index++;
    slab->pieces[index] = (struct piece){ devmem_at(slab->memory.at, index * slabs->piece_bytes), slab, 1 };
    if (++slab->taken == slabs->per_slab)
        LIST_REMOVE(slab, link);
    return &slab->pieces[index];
}

void piece_drop(struct piece *piece)
{
    if (!piece || --piece->references)
        return;
    struct slab *slab = piece->slab;
    if (slab->taken-- == slab->owner->per_slab)
        LIST_INSERT_HEAD(&slab->owner->with_room, slab, link);
    if (slab->taken == 0) {
        LIST_REMOVE(slab, link);
        slab->owner->bytes -= slab->memory.size;
        account_release(slab->owner->account, &slab->memory);
        free(slab);
    }
}
