#include "engine/memory/expert_stream.h"

#include "engine/memory/expert_prefetch.h"

/* A prompt is streamed through an eighth of the slots, twice over, or through MOST_STREAMED. */
enum { STREAMED_PART = 8, MOST_STREAMED = 4, PATIENCE_MS = 1 };

static int most_rows_first(const void *a, const void *b)
{
    const struct demand *first = a, *second = b;
    return second->rows - first->rows ?: first->expert - second->expert;
}

static struct slot *slot_of(const struct expert_table *table, int expert)
{
    return table->slot_of[expert] < 0 ? NULL : &table->slots[table->slot_of[expert]];
}

int rounds_begin(struct rounds *rounds, struct expert_table *table, const struct choice *choices, int rows,
                 bool streaming)
{
    int counts[MAX_EXPERTS] = { 0 }, misses = 0;
    for (int i = 0; i < rows * table->mixture->routing.active; i++)
        counts[choices[i].expert]++;
    rounds->table = table;
    rounds->streaming = streaming;
    rounds->left_count = 0;
    for (int expert = 0; expert < table->mixture->count; expert++) {
        if (counts[expert])
            rounds->left[rounds->left_count++] = (struct demand){ expert, counts[expert] };
        misses += slot_of(table, expert) ? 0 : counts[expert];
    }
    /* So that a prompt leaves its favourites in the empty slots. */
    qsort(rounds->left, rounds->left_count, sizeof *rounds->left, most_rows_first);
    return misses;
}

static void release_present(struct rounds *rounds)
{
    while (rounds->present_count)
        rounds->present[--rounds->present_count]->pins--;
}

static void settle_coming(struct rounds *rounds)
{
    while (rounds->coming_count) {
        struct slot *slot = rounds->coming[--rounds->coming_count];
        slot->pins--;
        expert_table_settle(rounds->table, slot, !rounds->errand.fault.code);
    }
}

static void take_present(struct rounds *rounds)
{
    int kept = 0;
    for (int i = 0; i < rounds->left_count; i++) {
        struct slot *slot = slot_of(rounds->table, rounds->left[i].expert);
        if (!slot || !slot->ready) {
            rounds->left[kept++] = rounds->left[i];
            continue;
        }
        slot->pins++;
        slot->used = rounds->streaming ? slot->used : 1 + ++rounds->table->clock;
        rounds->present[rounds->present_count++] = slot;
    }
    rounds->left_count = kept;
}

static void start_reads(struct rounds *rounds)
{
    struct expert_table *table = rounds->table;
    int most = rounds->streaming ? MIN(MAX(table->slot_count / STREAMED_PART, 1), MOST_STREAMED) : MAX_EXPERTS;
    rounds->errand.transfers.count = 0;
    for (int i = 0; i < rounds->left_count && rounds->coming_count < most; i++) {
        if (slot_of(table, rounds->left[i].expert)) /* another pass is reading it */
            continue;
        struct slot *slot = expert_table_victim(table);
        if (!slot)
            break;
        bool evicts = slot->expert >= 0;
        expert_table_assign(table, slot, rounds->left[i].expert, rounds->streaming ? KEEP_IF_ROOM : KEEP_SURELY,
                            &rounds->errand.transfers);
        slot->pins = 1;
        slot->used = evicts ? 0 : 1; /* what is streamed is the next to go, and what has not been used the next after */
        rounds->coming[rounds->coming_count++] = slot;
    }
    if (rounds->coming_count && table->backend->finish) /* a round that is still queued may read those slots */
        table->backend->finish(table->backend);
    if (rounds->coming_count)
        loader_submit(table->loader, &rounds->errand);
}

int rounds_next(struct rounds *rounds, struct err *err)
{
    release_present(rounds);
    promotion_poll(rounds->table, 0);
    if (rounds->coming_count && loader_wait(rounds->table->loader, &rounds->errand, PATIENCE_MS)) {
        settle_coming(rounds);
        if (rounds->errand.fault.code) {
            *err = rounds->errand.fault;
            return -1;
        }
    }
    take_present(rounds);
    if (!rounds->coming_count)
        start_reads(rounds);
    if (rounds->left_count && !rounds->present_count && !rounds->coming_count)
        promotion_poll(rounds->table, PATIENCE_MS);
    return 0;
}

void rounds_end(struct rounds *rounds)
{
    release_present(rounds);
    if (rounds->coming_count)
        loader_cancel(rounds->table->loader, &rounds->errand);
    settle_coming(rounds);
    rounds->left_count = 0;
}
