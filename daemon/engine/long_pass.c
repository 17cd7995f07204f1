#include "engine/long_pass.h"

#include "engine/internal.h"

enum { ROW_MULTIPLE = 16 };

static uint64_t expert_room(const struct engine *engine)
{
    return engine->weights->expert_capacity;
}

static uint64_t missing_bytes(const struct engine *engine)
{
    return engine ? engine->expert_bytes.max - expert_room(engine) : 0;
}

bool long_pass_suits(const struct engine *engine, int tokens)
{
    return tokens > BATCH_MAX_ROWS && missing_bytes(engine) + missing_bytes(engine->cpu_part) > 0;
}

/* Half of the spare slots stay, for other requests to use or to take memory from. Borrowed slots must be filled again,
 * so they are also no more than one ordinary pass would load. */
static uint64_t most_borrowed(const struct engine *engine)
{
    return MIN((expert_room(engine) - engine->expert_bytes.min) / 2, missing_bytes(engine));
}

/* What a long pass leaves unused, for the KV pages of other requests. */
static uint64_t margin_bytes(const struct engine *engine)
{
    return budget_headroom(engine->account->budget->limit) / 2 + STATE_SLAB_BYTES;
}

static uint64_t bytes_for(const struct engine *engine, int rows)
{
    return pass_bytes(engine->range, roundup(rows, ROW_MULTIPLE)) +
           rows * sequence_footprint(engine->range, engine->backend).per_row + margin_bytes(engine);
}

/* Shrinks the expert caches, down to `least_room`, until `bytes` of the budget are unused. False if it freed nothing.
 */
static bool borrow(struct engine *engine, uint64_t least_room, uint64_t bytes)
{
    uint64_t before = expert_room(engine);
    for (uint64_t room = before, unused; room > least_room && (unused = budget_unused(engine->account->budget)) < bytes;
         room = expert_room(engine)) {
        engine_resize(engine, room - MIN(room - least_room, bytes - unused));
        if (expert_room(engine) >= room)
            break;
    }
    return expert_room(engine) < before;
}

/* What the context has grown by is not returned. */
static void give_back(struct engine *engine, uint64_t borrowed)
{
    const struct memory_budget *budget = engine->account->budget;
    uint64_t unused = budget_unused(budget);
    uint64_t bytes = MIN(borrowed, unused - MIN(unused, budget_headroom(budget->limit)));
    if (bytes)
        engine_resize(engine, expert_room(engine) + bytes);
}

/* bytes_for() leaves out new recurrent states, the rounding of slabs and a CPU part's RAM, so this can still fail. */
static struct pass *allocate(struct engine *engine, uint64_t least_room, struct sequence *sequence, int rows)
{
    struct pass *pass;
    struct err ignored; /* the prompt can do with fewer rows */
    borrow(engine, least_room, bytes_for(engine, rows));
    if (pass_new(engine, roundup(rows, ROW_MULTIPLE), &pass, &ignored) < 0)
        return NULL;
    while (sequence_reserve(sequence, rows, &ignored) < 0) {
        if (sequence_drop_spare(sequence) || borrow(engine, least_room, margin_bytes(engine)))
            continue;
        sequence_unreserve(sequence);
        pass_free(pass);
        return NULL;
    }
    return pass;
}

struct pass *long_pass_begin(struct engine *engine, struct batch_entry *entry)
{
    uint64_t room = expert_room(engine), least_room = room - most_borrowed(engine);
    uint64_t available = budget_unused(engine->account->budget) + room - least_room;
    for (int rows = MIN(entry->count, LONG_PASS_ROWS); rows > BATCH_MAX_ROWS;
         rows = roundup(rows, BATCH_MAX_ROWS) - BATCH_MAX_ROWS) {
        struct pass *pass =
            bytes_for(engine, rows) <= available ? allocate(engine, least_room, entry->sequence, rows) : NULL;
        if (!pass)
            continue;
        pass->borrowed = room - expert_room(engine);
        entry->count = rows;
        pass_begin(pass, entry, 1);
        return pass;
    }
    give_back(engine, room - expert_room(engine));
    return NULL;
}

void long_pass_end(struct pass *pass)
{
    struct engine *engine = pass->engine;
    struct sequence *sequence = pass->entries->sequence;
    uint64_t borrowed = pass->borrowed;
    pass_free(pass);
    sequence_unreserve(sequence);
    give_back(engine, borrowed);
}
