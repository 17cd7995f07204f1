#include "engine/memory/expert_cache.h"

/* Large enough to be nearly all huge pages, and small enough to give back one at a time. A table that is short of room
 * changes size often, so it has more. */
enum { SLAB_BYTES = 32 << 20, WHOLE_SLABS = 4, CACHE_SLABS = 32 };

/* Where allocations are rounded up, a slab is large enough to lose little by that. */
enum { LEAST_GRANULES = 32 };

static struct mlp shape_of(const struct mixture *mixture)
{
    const struct source *matrices = mixture->experts->matrices;
    return (struct mlp){ source_shape(&matrices[GATE]), source_shape(&matrices[UP]), source_shape(&matrices[DOWN]),
                         mixture->activation, mixture->biased };
}

size_t expert_bytes(const struct mixture *mixture)
{
    struct mlp shape = shape_of(mixture);
    return mlp_place(&shape, NULL);
}

void expert_table_init(struct expert_table *table)
{
    const struct mixture *mixture = table->mixture;
    table->shape = shape_of(mixture);
    table->expert_bytes = expert_bytes(mixture);
    table->missed_at = xcalloc(mixture->count, sizeof *table->missed_at);
    table->slots = xcalloc(mixture->count, sizeof *table->slots);
    table->slabs = xcalloc(mixture->count, sizeof *table->slabs);
    table->slot_of = xcalloc(mixture->count, sizeof *table->slot_of);
    for (int i = 0; i < mixture->count; i++)
        table->slot_of[i] = -1;
}

void expert_table_done(struct expert_table *table, struct account *account)
{
    for (int i = 0; i < table->slab_count; i++)
        account_release(account, &table->slabs[i]);
    free(table->slots);
    free(table->slabs);
    free(table->slot_of);
    free(table->missed_at);
    free(table->promotion.errand.transfers.each);
}

static void empty(struct expert_table *table, struct slot *slot)
{
    if (slot->expert >= 0)
        table->slot_of[slot->expert] = -1;
    table->ready_count -= slot->ready;
    table->lists_all = false;
    *slot = (struct slot){ slot->at, -1 };
}

static void occupy(struct expert_table *table, struct slot *slot, int expert)
{
    empty(table, slot);
    table->slot_of[slot->expert = expert] = (int)(slot - table->slots);
}

struct slot *expert_table_victim(const struct expert_table *table)
{
    struct slot *victim = NULL;
    for (struct slot *slot = table->slots; slot < table->slots + table->slot_count; slot++) {
        if (slot->expert < 0)
            return slot;
        if (!slot->pins && (!victim || slot->used < victim->used))
            victim = slot;
    }
    return victim;
}

struct stashed *expert_table_find_stashed(const struct expert_table *table, int expert)
{
    return shelf_find(table->shelf, table->first_place + expert);
}

/* A part of an expert lies as far into its copy as into its slot. */
static void add_part(struct transfers *transfers, const struct slot *slot, struct weight weight, struct devmem *to)
{
    char *kept = stashed_bytes(slot->stashed);
    transfers_add(transfers, weight, to, kept && to ? kept + ((char *)to - (char *)slot->at) : NULL);
}

void expert_table_assign(struct expert_table *table, struct slot *slot, int expert, enum keeping keeping,
                         struct transfers *transfers)
{
    occupy(table, slot, expert);
    if ((slot->stashed = expert_table_find_stashed(table, expert))) {
        transfers_add_copy(transfers, TO_DEVICE, slot->at, stashed_bytes(slot->stashed), table->expert_bytes);
        return;
    }
    if (keeping != KEEP_NOT)
        slot->stashed =
            shelf_reserve(table->shelf, table->first_place + expert, table->expert_bytes, keeping == KEEP_SURELY);
    struct mlp mlp = table->shape;
    mlp_place(&mlp, slot->at);
    const struct matrix places[EXPERT_MATRICES] = { mlp.gate, mlp.up, mlp.down };
    const struct expert *sources = &table->mixture->experts[expert];
    for (int part = 0; part < EXPERT_MATRICES; part++) {
        add_part(transfers, slot, (struct weight){ sources->matrices[part] }, places[part].panels);
        add_part(transfers, slot, (struct weight){ sources->biases[part], .vector = true }, places[part].bias);
    }
}

void expert_table_settle(struct expert_table *table, struct slot *slot, bool arrived)
{
    stashed_release(TAKE(slot->stashed), arrived);
    if (!arrived)
        empty(table, slot);
    table->ready_count += slot->ready = arrived;
}

/* Moves the expert of a slot that is going over a colder one, if there is one. */
static void rescue(struct expert_table *table, struct slot *slot)
{
    struct slot old = *slot, *victim = expert_table_victim(table);
    empty(table, slot);
    if (!old.ready || !victim || (victim->expert >= 0 && victim->used >= old.used))
        return;
    occupy(table, victim, old.expert);
    table->backend->copy(table->backend, victim->at, old.at, table->expert_bytes);
    victim->used = old.used;
    expert_table_settle(table, victim, true);
}

static bool drop_last_slab(struct expert_table *table, struct account *account)
{
    struct allocation *slab = &table->slabs[table->slab_count - 1];
    int end = table->slot_count, first = end - (int)(slab->size / table->expert_bytes);
    for (int i = first; i < end; i++)
        if (table->slots[i].pins)
            return false;
    table->slot_count = first;
    for (int i = first; i < end; i++)
        rescue(table, &table->slots[i]);
    account_release(account, slab);
    table->slab_count--;
    return true;
}

static int slots_per_slab(const struct expert_table *table, int slots)
{
    size_t all = table->mixture->count, bytes = table->expert_bytes;
    size_t handy = MIN(SLAB_BYTES / bytes, all / ((size_t)slots < all ? CACHE_SLABS : WHOLE_SLABS));
    size_t thrifty = MIN(howmany(LEAST_GRANULES * table->backend->granule, bytes), all / WHOLE_SLABS);
    return (int)MAX(MAX(handy, thrifty), 1);
}

int expert_table_resize(struct expert_table *table, struct account *account, int slots, struct err *err)
{
    while (table->slot_count > slots && drop_last_slab(table, account))
        slots = MIN(slots, table->slot_count);
    int per_slab = slots_per_slab(table, slots);
    while (table->slot_count < slots) { /* the first slab holds just the least, so it is never dropped */
        int most = table->slab_count ? per_slab : expert_least_slots(table->mixture);
        int count = MIN(most, slots - table->slot_count);
        struct allocation *slab = &table->slabs[table->slab_count];
        if (account_allocate(account, count * table->expert_bytes, "the experts", slab, err) < 0)
            return -1;
        table->slab_count++;
        for (int i = 0; i < count; i++)
            table->slots[table->slot_count++] = (struct slot){ devmem_at(slab->at, i * table->expert_bytes), -1 };
    }
    return 0;
}

/* As rescue() has them go. */
static int first_to_go(const void *a, const void *b)
{
    const struct slot *first = *(struct slot *const *)a, *second = *(struct slot *const *)b;
    return first->ready - second->ready ?: (first->used > second->used) - (first->used < second->used) ?: (int)(second - first);
}

void expert_table_stow(struct expert_table *table, int slots, struct transfers *transfers)
{
    int going = 0;
    for (int slab = table->slab_count - 1; table->slot_count - going > slots; slab--)
        going += (int)(table->slabs[slab].size / table->expert_bytes);
    struct slot *order[MAX_EXPERTS];
    for (int i = 0; i < table->slot_count; i++)
        order[i] = &table->slots[i];
    qsort(order, table->slot_count, sizeof *order, first_to_go);
    while (going--) {
        struct slot *slot = order[going];
        if (!slot->ready)
            continue;
        stashed_release(expert_table_find_stashed(table, slot->expert), true); /* which makes it recent */
        slot->stashed = shelf_reserve(table->shelf, table->first_place + slot->expert, table->expert_bytes, false);
        if (slot->stashed)
            transfers_add_copy(transfers, TO_HOST, slot->at, stashed_bytes(slot->stashed), table->expert_bytes);
    }
}

void expert_table_end_stowing(struct expert_table *table, bool arrived)
{
    for (struct slot *slot = table->slots; slot < table->slots + table->slot_count; slot++)
        if (slot->ready)
            stashed_release(TAKE(slot->stashed), arrived);
}

void expert_table_list(struct expert_table *table, struct slot *const *slots, int count)
{
    struct devmem *addresses[MAX_EXPERTS] = { 0 };
    for (int i = 0; i < count; i++)
        addresses[slots[i]->expert] = slots[i]->at;
    table->backend->upload(table->backend, table->addresses, addresses, table->mixture->count * sizeof *addresses);
    table->lists_all = count == table->mixture->count;
}

void expert_table_list_all(struct expert_table *table)
{
    if (table->lists_all)
        return;
    struct slot *slots[MAX_EXPERTS];
    for (int i = 0; i < table->slot_count; i++)
        slots[i] = &table->slots[i];
    expert_table_list(table, slots, table->slot_count);
}
