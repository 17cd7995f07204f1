/* ledger.h: a device's memory, counted against a budget and charged to a model. Any thread may allocate. */
#pragma once

#include "base/err.h"
#include "kernels/backend.h"

#include <stdatomic.h>

struct ledger {
    struct backend *backend;
    uint64_t budget;
    _Atomic uint64_t used;
};

/* One model's share. */
struct account {
    struct ledger *ledger;
    _Atomic uint64_t used;
    _Atomic uint64_t promised; /* of that, to a load that has not allocated it yet */
};

/* Counts memory that was allocated some other way. Past the budget it is out_of_memory, and nothing is counted. */
MUST_USE int account_charge(struct account *account, uint64_t size, const char *purpose, struct err *err);
void account_refund(struct account *account, uint64_t size);

/* Charges now for what one thread will soon allocate, so that nobody else takes it. The second refunds what is left. */
MUST_USE int account_promise(struct account *account, uint64_t size, struct err *err);
void account_end_promise(struct account *account);

/* Zero it to start. */
struct allocation {
    struct devmem *at;
    size_t size;
};

MUST_USE int account_allocate(struct account *account, size_t size, const char *purpose, struct allocation *ret,
                              struct err *err);
void account_release(struct account *account, struct allocation *allocation); /* accepts a zeroed one */
