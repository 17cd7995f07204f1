/* cancel.h: how work that blocks notices that it is no longer wanted. */
#pragma once

#include "base/err.h"

#include <stdatomic.h>

/* The longest wait between two checks. */
enum { CANCEL_POLL_MS = 50 };

/* `cancelled` may be NULL. */
MUST_USE static inline int cancel_check(const atomic_bool *cancelled, struct err *err)
{
    return cancelled && atomic_load(cancelled) ? err_set(err, ERR_CANCELLED, "the request was cancelled") : 0;
}
