#include "engine/expert_table.h"

/* Large enough to be nearly all huge pages, and small enough to give back one at a time. A table that is short of room
 * changes size often, so it has more. */
enum { SLAB_BYTES = 32 << 20, WHOLE_SLABS = 4, CACHE_SLABS = 32 };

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

void expert_table_init(struct expert_table *table, const struct mixture *mixture, struct devmem *addresses)
{
    *table = (struct expert_table){ mixture, shape_of(mixture), expert_bytes(mixture), addresses };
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

void expert_table_assign(struct expert_table *table, struct slot *slot, int expert, struct transfers *transfers)
{
    occupy(table, slot, expert);
    struct mlp mlp = table->shape;
    mlp_place(&mlp, slot->at);
    const struct matrix places[EXPERT_MATRICES] = { mlp.gate, mlp.up, mlp.down };
    const struct expert *sources = &table->mixture->experts[expert];
    for (int part = 0; part < EXPERT_MATRICES; part++) {
        transfers_add(transfers, (struct weight){ sources->matrices[part] }, places[part].panels);
        transfers_add(transfers, (struct weight){ sources->biases[part], .vector = true }, places[part].bias);
    }
}

void expert_table_settle(struct expert_table *table, struct slot *slot, bool arrived)
{
    if (!arrived)
        empty(table, slot);
    table->ready_count += slot->ready = arrived;
}

/* Moves the expert of a slot that is going over a colder one, if there is one. */
static void rescue(struct expert_table *table, struct backend *backend, struct slot *slot)
{
    struct slot old = *slot, *victim = expert_table_victim(table);
    empty(table, slot);
    if (!old.ready || !victim || (victim->expert >= 0 && victim->used >= old.used))
        return;
    occupy(table, victim, old.expert);
    backend->copy(backend, victim->at, old.at, table->expert_bytes);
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
        rescue(table, account->ledger->backend, &table->slots[i]);
    account_release(account, slab);
    table->slab_count--;
    return true;
}

int expert_table_resize(struct expert_table *table, struct account *account, int slots, struct err *err)
{
    while (table->slot_count > slots && drop_last_slab(table, account))
        slots = MIN(slots, table->slot_count);
    int all = table->mixture->count;
    int per_slab =
        MAX(MIN((int)(SLAB_BYTES / table->expert_bytes), all / (slots < all ? CACHE_SLABS : WHOLE_SLABS)), 1);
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

void expert_table_list(struct expert_table *table, struct backend *backend, struct slot *const *slots, int count)
{
    struct devmem *addresses[MAX_EXPERTS] = { 0 };
    for (int i = 0; i < count; i++)
        addresses[slots[i]->expert] = slots[i]->at;
    backend->upload(backend, table->addresses, addresses, table->mixture->count * sizeof *addresses);
    table->lists_all = count == table->mixture->count;
}

void expert_table_list_all(struct expert_table *table, struct backend *backend)
{
    if (table->lists_all)
        return;
    struct slot *slots[MAX_EXPERTS];
    for (int i = 0; i < table->slot_count; i++)
        slots[i] = &table->slots[i];
    expert_table_list(table, backend, slots, table->slot_count);
}
