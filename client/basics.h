/* basics.h: exit statuses, memory and the clock.
 * A client function that can fail tells the user itself, and returns the status for moe to exit with: 0 is success. */
#pragma once

#include "proto/cc.h"

#include <stdarg.h>
#include <string.h>

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_INTERRUPTED = 130 };

/* Passes on a fresh allocation, or aborts if there is none. */
static inline void *allocated(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

/* The caller frees these. */
MUST_USE char *formatted(const char *fmt, ...) PRINTF(1, 2);
MUST_USE char *vformatted(const char *fmt, va_list args) PRINTF(1, 0);

static inline bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* Monotonic. */
double seconds_now(void);

/* Sorts the values, of which there is at least one. */
double median(double *values, size_t count);
