#include "engine/memory/budget.h"

#include "proto/util/str.h"

const char *budget_remedy(const struct memory_budget *budget)
{
    if (budget->follows_system)
        return "close other programs (the budget is what they leave), or set --ram-budget";
    return backend_is_host(budget->backend)
               ? "start moed with a larger --ram-budget"
               : "close another program that uses the GPU, or start moed with a larger --vram-budget or --device cpu";
}

static bool take(struct memory_budget *budget, uint64_t size)
{
    uint64_t used = budget->used, limit = budget->limit;
    do {
        if (size > limit - MIN(used, limit))
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + size));
    return true;
}

int account_charge(struct account *account, uint64_t size, const char *purpose, struct err *err)
{
    if (size <= account->reserved) {
        account->reserved -= size;
        return 0;
    }
    struct memory_budget *budget = account->budget;
    while (!take(budget, size))
        if (size > budget->limit || !budget->reclaim || !budget->reclaim(budget->cache))
            return err_set(err, ERR_OUT_OF_MEMORY,
                           "no room for %s: %s more is needed, with %s of the budget of %s in use; ask for less, "
                           "unpin any other model, or %s",
                           purpose, size_text(size).text, size_text(budget->used).text, size_text(budget->limit).text,
                           budget_remedy(budget));
    for (; account; account = account->whole)
        account->used += size;
    return 0;
}

void account_refund(struct account *account, uint64_t size)
{
    for (struct account *each = account; each; each = each->whole)
        each->used -= size;
    account->budget->used -= size;
}

int account_reserve(struct account *account, uint64_t size, struct err *err)
{
    if (account_charge(account, size, "the weights", err) < 0)
        return -1;
    account->reserved = size;
    return 0;
}

void account_release_reserved(struct account *account)
{
    account_refund(account, atomic_exchange(&account->reserved, 0));
}

int account_allocate(struct account *account, size_t size, const char *purpose, struct allocation *ret, struct err *err)
{
    if (account_charge(account, size, purpose, err) < 0)
        return -1;
    struct backend *backend = account->budget->backend;
    struct devmem *at = size ? backend->allocate(backend, size) : NULL;
    if (size && !at) {
        account_refund(account, size);
        return err_set(err, ERR_OUT_OF_MEMORY, "the %s refused %s for %s; unload a model or close another program",
                       backend_is_host(backend) ? "system" : "GPU", size_text(size).text, purpose);
    }
    *ret = (struct allocation){ at, size };
    return 0;
}

void account_release(struct account *account, struct allocation *allocation)
{
    if (!allocation->at)
        return;
    struct backend *backend = account->budget->backend;
    backend->release(backend, allocation->at, allocation->size);
    account_refund(account, allocation->size);
    *allocation = (struct allocation){ 0 };
}
