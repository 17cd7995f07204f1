#include "engine/memory/expert_cache.h"

/* A slab is large enough to be nearly all huge pages, and small enough to give back by itself. A cache that cannot hold
 * every expert is resized often, so it is cut into more slabs. */
enum { SLAB_BYTES = 32 << 20, WHOLE_SLABS = 4, CACHE_SLABS = 32 };

/* Where the backend rounds allocations up, a slab has at least this many granules, so that little is lost. */
enum { MIN_GRANULES = 32 };

static struct mlp_weights shape_of(const struct moe *moe)
{
    const struct source *matrices = moe->experts->matrices;
    return (struct mlp_weights){ source_shape(&matrices[GATE]), source_shape(&matrices[UP]),
                                 source_shape(&matrices[DOWN]), moe->activation, moe->biased };
}

size_t expert_bytes(const struct moe *moe)
{
    struct mlp_weights shape = shape_of(moe);
    return mlp_place(&shape, NULL);
}

void expert_cache_init(struct expert_cache *cache)
{
    const struct moe *moe = cache->moe;
    cache->shape = shape_of(moe);
    cache->expert_bytes = expert_bytes(moe);
    cache->missed_at = xcalloc(moe->count, sizeof *cache->missed_at);
    cache->slots = xcalloc(moe->count, sizeof *cache->slots);
    cache->slabs = xcalloc(moe->count, sizeof *cache->slabs);
    cache->slot_of = xcalloc(moe->count, sizeof *cache->slot_of);
    for (int i = 0; i < moe->count; i++)
        cache->slot_of[i] = -1;
}

void expert_cache_done(struct expert_cache *cache, struct account *account)
{
    for (int i = 0; i < cache->slab_count; i++)
        account_release(account, &cache->slabs[i]);
    free(cache->slots);
    free(cache->slabs);
    free(cache->slot_of);
    free(cache->missed_at);
    free(cache->prefetch.load.transfers.each);
}

static void empty(struct expert_cache *cache, struct slot *slot)
{
    if (slot->expert >= 0)
        cache->slot_of[slot->expert] = -1;
    cache->ready_count -= slot->ready;
    cache->lists_all = false;
    *slot = (struct slot){ slot->at, -1 };
}

static void occupy(struct expert_cache *cache, struct slot *slot, int expert)
{
    empty(cache, slot);
    cache->slot_of[slot->expert = expert] = (int)(slot - cache->slots);
}

struct slot *expert_cache_victim(const struct expert_cache *cache)
{
    struct slot *victim = NULL;
    for (struct slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++) {
        if (slot->expert < 0)
            return slot;
        if (!slot->pins && (!victim || slot->used < victim->used))
            victim = slot;
    }
    return victim;
}

struct host_copy *expert_cache_find_host_copy(const struct expert_cache *cache, int expert)
{
    return offloaded_model_find(cache->offloaded, cache->first_place + expert);
}

/* An expert's matrix has the same offset in its host copy as in its slot. */
static void add_part(struct transfers *transfers, const struct slot *slot, struct weight weight, struct devmem *to)
{
    char *kept = host_copy_bytes(slot->host_copy);
    transfers_add(transfers, weight, to, kept && to ? kept + ((char *)to - (char *)slot->at) : NULL);
}

void expert_cache_assign(struct expert_cache *cache, struct slot *slot, int expert, enum copy_policy copy_policy,
                         struct transfers *transfers)
{
    occupy(cache, slot, expert);
    if ((slot->host_copy = expert_cache_find_host_copy(cache, expert))) {
        transfers_add_copy(transfers, TO_DEVICE, slot->at, host_copy_bytes(slot->host_copy), cache->expert_bytes);
        return;
    }
    if (copy_policy != COPY_NEVER)
        slot->host_copy = offloaded_model_reserve(cache->offloaded, cache->first_place + expert, cache->expert_bytes,
                                                  copy_policy == COPY_ALWAYS);
    struct mlp_weights mlp = cache->shape;
    mlp_place(&mlp, slot->at);
    const struct matrix places[EXPERT_MATRICES] = { mlp.gate, mlp.up, mlp.down };
    const struct expert *sources = &cache->moe->experts[expert];
    for (int part = 0; part < EXPERT_MATRICES; part++) {
        add_part(transfers, slot, (struct weight){ sources->matrices[part] }, places[part].panels);
        add_part(transfers, slot, (struct weight){ sources->biases[part], .vector = true }, places[part].bias);
    }
}

void expert_cache_settle(struct expert_cache *cache, struct slot *slot, bool arrived)
{
    host_copy_release(TAKE(slot->host_copy), arrived);
    if (!arrived)
        empty(cache, slot);
    cache->ready_count += slot->ready = arrived;
}

/* Empties a slot that is about to be freed, and moves its expert into the slot of a colder one if there is any. */
static void keep_if_warmer(struct expert_cache *cache, struct slot *slot)
{
    struct slot old = *slot, *victim = expert_cache_victim(cache);
    empty(cache, slot);
    if (!old.ready || !victim || (victim->expert >= 0 && victim->used >= old.used))
        return;
    occupy(cache, victim, old.expert);
    cache->backend->copy(cache->backend, victim->at, old.at, cache->expert_bytes);
    victim->used = old.used;
    expert_cache_settle(cache, victim, true);
}

static bool drop_last_slab(struct expert_cache *cache, struct account *account)
{
    struct allocation *slab = &cache->slabs[cache->slab_count - 1];
    int end = cache->slot_count, first = end - (int)(slab->size / cache->expert_bytes);
    for (int i = first; i < end; i++)
        if (cache->slots[i].pins)
            return false;
    cache->slot_count = first;
    for (int i = first; i < end; i++)
        keep_if_warmer(cache, &cache->slots[i]);
    account_release(account, slab);
    cache->slab_count--;
    return true;
}

static int slots_per_slab(const struct expert_cache *cache, int slots)
{
    size_t all = cache->moe->count, bytes = cache->expert_bytes;
    size_t handy = MIN(SLAB_BYTES / bytes, all / ((size_t)slots < all ? CACHE_SLABS : WHOLE_SLABS));
    size_t thrifty = MIN(howmany(MIN_GRANULES * cache->backend->granule, bytes), all / WHOLE_SLABS);
    return (int)MAX(MAX(handy, thrifty), 1);
}

int expert_cache_resize(struct expert_cache *cache, struct account *account, int slots, struct err *err)
{
    while (cache->slot_count > slots && drop_last_slab(cache, account))
        slots = MIN(slots, cache->slot_count);
    int per_slab = slots_per_slab(cache, slots);
    while (cache->slot_count < slots) { /* the first slab has just the minimum of slots, so it is never dropped */
        int max = cache->slab_count ? per_slab : expert_min_slots(cache->moe);
        int count = MIN(max, slots - cache->slot_count);
        struct allocation *slab = &cache->slabs[cache->slab_count];
        if (account_allocate(account, count * cache->expert_bytes, "the experts", slab, err) < 0)
            return -1;
        cache->slab_count++;
        for (int i = 0; i < count; i++)
            cache->slots[cache->slot_count++] = (struct slot){ devmem_at(slab->at, i * cache->expert_bytes), -1 };
    }
    return 0;
}

/* Sorts slots in the order that keep_if_warmer() would give up their experts. */
static int first_to_go(const void *a, const void *b)
{
    const struct slot *first = *(struct slot *const *)a, *second = *(struct slot *const *)b;
    return first->ready - second->ready ?: (first->used > second->used) - (first->used < second->used) ?: (int)(second - first);
}

void expert_cache_offload(struct expert_cache *cache, int slots, struct transfers *transfers)
{
    int going = 0;
    for (int slab = cache->slab_count - 1; cache->slot_count - going > slots; slab--)
        going += (int)(cache->slabs[slab].size / cache->expert_bytes);
    struct slot *order[MAX_EXPERTS];
    for (int i = 0; i < cache->slot_count; i++)
        order[i] = &cache->slots[i];
    qsort(order, cache->slot_count, sizeof *order, first_to_go);
    while (going--) {
        struct slot *slot = order[going];
        if (!slot->ready)
            continue;
        host_copy_release(expert_cache_find_host_copy(cache, slot->expert),
                          true); /* marks an existing copy as recently used */
        slot->host_copy =
            offloaded_model_reserve(cache->offloaded, cache->first_place + slot->expert, cache->expert_bytes, false);
        if (slot->host_copy)
            transfers_add_copy(transfers, TO_HOST, slot->at, host_copy_bytes(slot->host_copy), cache->expert_bytes);
    }
}

void expert_cache_end_offload(struct expert_cache *cache, bool arrived)
{
    for (struct slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++)
        if (slot->ready)
            host_copy_release(TAKE(slot->host_copy), arrived);
}

void expert_cache_list(struct expert_cache *cache, struct slot *const *slots, int count)
{
    struct devmem *addresses[MAX_EXPERTS] = { 0 };
    for (int i = 0; i < count; i++)
        addresses[slots[i]->expert] = slots[i]->at;
    cache->backend->upload(cache->backend, cache->addresses, addresses, cache->moe->count * sizeof *addresses);
    cache->lists_all = count == cache->moe->count;
}

void expert_cache_list_all(struct expert_cache *cache)
{
    if (cache->lists_all)
        return;
    struct slot *slots[MAX_EXPERTS];
    for (int i = 0; i < cache->slot_count; i++)
        slots[i] = &cache->slots[i];
    expert_cache_list(cache, slots, cache->slot_count);
}
