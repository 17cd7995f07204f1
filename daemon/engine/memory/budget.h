/* budget.h: a device's memory budget, and the accounts through which models draw on it. Any thread may allocate. */
#pragma once

#include "base/err.h"
#include "kernels/backend.h"

#include <stdatomic.h>

struct memory_budget {
    struct backend *backend;
    _Atomic uint64_t limit; /* on a GPU it follows what other programs leave, so it can fall below `used` */
    _Atomic uint64_t used;
    bool follows_system; /* RAM's limit does so too, since the user has set none */

    /* NULL, or a function that frees a little of `cache` and returns false once that is empty. */
    bool (*reclaim)(void *cache);
    void *cache;
};

static inline uint64_t budget_unused(const struct memory_budget *budget)
{
    uint64_t used = budget->used, limit = budget->limit;
    return limit - MIN(used, limit);
}

/* What is left free beside a model that does not fit whole, so that not every new KV page costs it an expert. */
static inline uint64_t budget_headroom(uint64_t limit)
{
    return limit / 32;
}

/* The advice on how to get a larger budget, for error messages. */
const char *budget_remedy(const struct memory_budget *budget);

/* What one model, or one part of a model, has taken from a budget. */
struct account {
    struct memory_budget *budget;
    _Atomic uint64_t used;
    _Atomic uint64_t reserved; /* the part of `used` that a load has reserved and not yet allocated */
    struct account *whole;     /* NULL, or a parent account that counts these bytes too */
};

/* Counts memory that was not allocated by account_allocate(). Past the limit it fails with out_of_memory, and counts
 * nothing. */
MUST_USE int account_charge(struct account *account, uint64_t size, const char *purpose, struct err *err);
void account_refund(struct account *account, uint64_t size);

/* Charges now for what one thread will soon allocate, so that nobody else takes the memory. account_release_reserved()
 * refunds whatever was not allocated. */
MUST_USE int account_reserve(struct account *account, uint64_t size, struct err *err);
void account_release_reserved(struct account *account);

/* Device memory that has been charged to an account. A zeroed one is empty. */
struct allocation {
    struct devmem *at;
    size_t size;
};

/* A size of 0 gives an empty allocation. */
MUST_USE int account_allocate(struct account *account, size_t size, const char *purpose, struct allocation *ret,
                              struct err *err);
void account_release(struct account *account, struct allocation *allocation); /* accepts an empty allocation */
