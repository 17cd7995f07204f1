#include "engine/memory/expert_prefetch.h"

static bool has_vacancy(const struct promotion *promotion)
{
    return !promotion->started && promotion->count < MAX_PROMOTED;
}

static void pick(struct expert_table *table, struct slot *slot, int expert)
{
    struct promotion *promotion = &table->promotion;
    if (promotion->count == 0)
        promotion->errand.transfers.count = 0;
    expert_table_assign(table, slot, expert, KEEP_NOT, &promotion->errand.transfers);
    slot->pins = 1;
    slot->used = table->missed_at[expert];
    promotion->slots[promotion->count++] = slot;
}

/* An expert takes a slot if it has been wanted twice since that one's was. */
void promotion_consider(struct expert_table *table, int expert)
{
    uint64_t before = table->missed_at[expert];
    table->missed_at[expert] = 1 + ++table->clock;
    struct slot *victim =
        has_vacancy(&table->promotion) && table->slot_of[expert] < 0 ? expert_table_victim(table) : NULL;
    if (victim && (victim->expert < 0 || victim->used < before))
        pick(table, victim, expert);
}

void promotion_complete(struct expert_table *table)
{
    int count = table->mixture->count;
    for (int expert = 0; expert < count && table->slot_count == count && has_vacancy(&table->promotion); expert++)
        if (table->slot_of[expert] < 0)
            pick(table, expert_table_victim(table), expert);
}

void promotion_start(struct expert_table *table)
{
    struct promotion *promotion = &table->promotion;
    if (promotion->count > 0 && !promotion->started)
        loader_submit(table->loader, &promotion->errand);
    promotion->started = promotion->count > 0;
}

void promotion_poll(struct expert_table *table, int ms)
{
    struct promotion *promotion = &table->promotion;
    if (!promotion->started || !loader_wait(table->loader, &promotion->errand, ms))
        return;
    while (promotion->count) {
        struct slot *slot = promotion->slots[--promotion->count];
        slot->pins--;
        expert_table_settle(table, slot, !promotion->errand.fault.code);
    }
    promotion->started = false;
}
