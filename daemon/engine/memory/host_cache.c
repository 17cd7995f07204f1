#include "engine/memory/host_cache.h"

#include "base/mem.h"

#include <pthread.h>
#include <sys/queue.h>

/* Each is a mapping, of which Linux allows a process 65,530. */
enum { MOST_STASHED = 40000 };

struct stashed {
    TAILQ_ENTRY(stashed) link; /* while it is not held */
    struct shelf *shelf;
    size_t place;
    struct allocation memory;
    int holds;
    bool filled;
};

struct stash {
    struct account account;
    pthread_mutex_t lock;
    TAILQ_HEAD(, stashed) idle; /* the least recently used first */
    int count;
};

struct shelf {
    struct stash *stash;
    _Atomic uint64_t bytes;
    atomic_bool awaited;
    size_t count;
    struct stashed *places[];
};

/* With the lock. Returns its memory. */
static struct allocation forget(struct stashed *stashed)
{
    struct allocation memory = stashed->memory;
    struct shelf *shelf = stashed->shelf;
    if (!stashed->holds)
        TAILQ_REMOVE(&shelf->stash->idle, stashed, link);
    shelf->places[stashed->place] = NULL;
    shelf->bytes -= stashed->filled ? memory.size : 0;
    shelf->stash->count--;
    free(stashed);
    return memory;
}

static void discard(struct stash *stash, struct stashed *stashed)
{
    struct allocation memory = forget(stashed);
    account_release(&stash->account, &memory);
}

static bool give_back(void *context)
{
    struct stash *stash = context;
    pthread_mutex_lock(&stash->lock);
    bool any = !TAILQ_EMPTY(&stash->idle);
    if (any)
        discard(stash, TAILQ_FIRST(&stash->idle));
    pthread_mutex_unlock(&stash->lock);
    return any;
}

struct stash *stash_new(struct ledger *ledger)
{
    struct stash *stash = xcalloc(1, sizeof *stash);
    *stash = (struct stash){ { ledger }, PTHREAD_MUTEX_INITIALIZER };
    TAILQ_INIT(&stash->idle);
    ledger->reclaim = give_back;
    ledger->cache = stash;
    return stash;
}

void stash_free(struct stash *stash)
{
    if (stash)
        stash->account.ledger->reclaim = NULL;
    free(stash);
}

uint64_t stash_bytes(const struct stash *stash)
{
    return stash->account.used;
}

struct shelf *shelf_new(struct stash *stash, size_t count)
{
    struct shelf *shelf = xcalloc(1, sizeof *shelf + count * sizeof *shelf->places);
    shelf->stash = stash;
    shelf->count = count;
    return shelf;
}

void shelf_free(struct shelf *shelf)
{
    for (size_t place = 0; shelf && place < shelf->count; place++) {
        pthread_mutex_lock(&shelf->stash->lock);
        if (shelf->places[place])
            discard(shelf->stash, shelf->places[place]);
        pthread_mutex_unlock(&shelf->stash->lock);
    }
    free(shelf);
}

uint64_t shelf_bytes(const struct shelf *shelf)
{
    return shelf ? shelf->bytes : 0;
}

struct stashed *shelf_find(struct shelf *shelf, size_t place)
{
    if (!shelf)
        return NULL;
    pthread_mutex_lock(&shelf->stash->lock);
    struct stashed *stashed = shelf->places[place] && shelf->places[place]->filled ? shelf->places[place] : NULL;
    if (stashed && stashed->holds++ == 0)
        TAILQ_REMOVE(&shelf->stash->idle, stashed, link);
    pthread_mutex_unlock(&shelf->stash->lock);
    return stashed;
}

/* All that it has becomes the most recent, so that the others' goes first. */
void shelf_set_awaited(struct shelf *shelf, bool awaited)
{
    if (!shelf || atomic_exchange(&shelf->awaited, awaited) || !awaited)
        return;
    for (size_t place = 0; place < shelf->count; place++)
        stashed_release(shelf_find(shelf, place), true);
}

/* With the lock. Fresh memory is slow to touch, so a victim of the same size leaves its own in *ret. */
static bool make_room(struct shelf *shelf, size_t size, bool pressing, struct allocation *ret)
{
    struct stash *stash = shelf->stash;
    struct ledger *ledger = stash->account.ledger;
    if (size > ledger->budget)
        return false;
    while (ledger_unused(ledger) < size || stash->count == MOST_STASHED) {
        struct stashed *victim = TAILQ_FIRST(&stash->idle);
        if (!victim || (victim->shelf == shelf ? !pressing : victim->shelf->awaited))
            return false;
        *ret = forget(victim); // NOLINT(clang-analyzer-unix.Malloc): it has left the list
        if (ret->size == size)
            return true;
        account_release(&stash->account, ret);
    }
    return true;
}

struct stashed *shelf_reserve(struct shelf *shelf, size_t place, size_t size, bool pressing)
{
    if (!shelf)
        return NULL;
    struct stash *stash = shelf->stash;
    struct stashed *stashed = NULL;
    struct allocation memory = { 0 };
    pthread_mutex_lock(&stash->lock);
    if (!shelf->places[place] && make_room(shelf, size, pressing, &memory)) {
        stashed = shelf->places[place] = xcalloc(1, sizeof *stashed);
        *stashed = (struct stashed){ .shelf = shelf, place, memory, .holds = 1 };
        stash->count++;
    }
    pthread_mutex_unlock(&stash->lock);

    struct err ignored;
    if (stashed && !memory.at && account_allocate(&stash->account, size, "weights", &stashed->memory, &ignored) < 0)
        stashed_release(TAKE(stashed), false);
    return stashed;
}

void *stashed_bytes(const struct stashed *stashed)
{
    return stashed ? stashed->memory.at : NULL;
}

void stashed_release(struct stashed *stashed, bool filled)
{
    if (!stashed)
        return;
    struct stash *stash = stashed->shelf->stash;
    pthread_mutex_lock(&stash->lock);
    if (filled && !stashed->filled) {
        stashed->filled = true;
        stashed->shelf->bytes += stashed->memory.size;
    }
    if (!stashed->filled)
        discard(stash, stashed);
    else if (--stashed->holds == 0)
        TAILQ_INSERT_TAIL(&stash->idle, stashed, link);
    pthread_mutex_unlock(&stash->lock);
}
