#include "engine/memory/budget.h"

#include "base/str.h"

const char *ledger_remedy(const struct ledger *ledger)
{
    if (ledger->follows_system)
        return "close other programs (the budget is what they leave), or set --ram-budget";
    return backend_is_host(ledger->backend)
               ? "start moed with a larger --ram-budget"
               : "close another program that uses the GPU, or start moed with a larger --vram-budget or --device cpu";
}

static bool take(struct ledger *ledger, uint64_t size)
{
    uint64_t used = ledger->used, budget = ledger->budget;
    do {
        if (size > budget - MIN(used, budget))
            return false;
    } while (!atomic_compare_exchange_weak(&ledger->used, &used, used + size));
    return true;
}

int account_charge(struct account *account, uint64_t size, const char *purpose, struct err *err)
{
    if (size <= account->promised) {
        account->promised -= size;
        return 0;
    }
    struct ledger *ledger = account->ledger;
    while (!take(ledger, size))
        if (size > ledger->budget || !ledger->reclaim || !ledger->reclaim(ledger->cache))
            return err_set(err, ERR_OUT_OF_MEMORY,
                           "no room for %s: %s more is needed, with %s of the budget of %s in use; ask for less, "
                           "unpin any other model, or %s",
                           purpose, size_text(size).text, size_text(ledger->used).text, size_text(ledger->budget).text,
                           ledger_remedy(ledger));
    for (; account; account = account->whole)
        account->used += size;
    return 0;
}

void account_refund(struct account *account, uint64_t size)
{
    for (struct account *each = account; each; each = each->whole)
        each->used -= size;
    account->ledger->used -= size;
}

int account_promise(struct account *account, uint64_t size, struct err *err)
{
    if (account_charge(account, size, "the weights", err) < 0)
        return -1;
    account->promised = size;
    return 0;
}

void account_end_promise(struct account *account)
{
    account_refund(account, atomic_exchange(&account->promised, 0));
}

int account_allocate(struct account *account, size_t size, const char *purpose, struct allocation *ret, struct err *err)
{
    if (account_charge(account, size, purpose, err) < 0)
        return -1;
    struct backend *backend = account->ledger->backend;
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
    struct backend *backend = account->ledger->backend;
    backend->release(backend, allocation->at, allocation->size);
    account_refund(account, allocation->size);
    *allocation = (struct allocation){ 0 };
}
