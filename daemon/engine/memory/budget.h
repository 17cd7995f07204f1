/* budget.h: a device's memory, counted against a budget and charged to a model. Any thread may allocate. */
#pragma once

#include "base/err.h"
#include "kernels/backend.h"

#include <stdatomic.h>

struct memory_budget {
    struct backend *backend;
    _Atomic uint64_t limit; /* a GPU's follows what other programs leave, so it can fall below `used` */
    _Atomic uint64_t used;
    bool follows_system; /* RAM's budget does so too, since the user has set none */

    /* If it has a cache, this frees a little of that, or returns false. */
    bool (*reclaim)(void *cache);
    void *cache;
};

static inline uint64_t budget_unused(const struct memory_budget *budget)
{
    uint64_t used = budget->used, limit = budget->limit;
    return limit - MIN(used, limit);
}

/* For messages: how to get a larger budget. */
const char *budget_remedy(const struct memory_budget *budget);

/* One model's share. */
struct account {
    struct memory_budget *budget;
    _Atomic uint64_t used;
    _Atomic uint64_t reserved; /* of that, to a load that has not allocated it yet */
    struct account *whole;     /* NULL, or one that counts all this too */
};

/* Counts memory that was allocated some other way. Past the budget it is out_of_memory, and nothing is counted. */
MUST_USE int account_charge(struct account *account, uint64_t size, const char *purpose, struct err *err);
void account_refund(struct account *account, uint64_t size);

/* Charges now for what one thread will soon allocate, so that nobody else takes it. The second refunds what is left. */
MUST_USE int account_reserve(struct account *account, uint64_t size, struct err *err);
void account_release_reserved(struct account *account);

/* Zero it to start. */
struct allocation {
    struct devmem *at;
    size_t size;
};

/* A size of 0 gives a zeroed one. */
MUST_USE int account_allocate(struct account *account, size_t size, const char *purpose, struct allocation *ret,
                              struct err *err);
void account_release(struct account *account, struct allocation *allocation); /* accepts a zeroed one */
