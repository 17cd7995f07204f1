/* mem.h: small allocations, which abort rather than fail. Bound every size that comes from outside first. */
#pragma once

#include "proto/cc.h"

#include <stdarg.h>

#define RETURNS_MEMORY __attribute__((returns_nonnull, warn_unused_result))

RETURNS_MEMORY void *xcalloc(size_t count, size_t size);
RETURNS_MEMORY void *xreallocarray(void *old, size_t count, size_t size);
RETURNS_MEMORY char *xstrdup(const char *text);
RETURNS_MEMORY char *xstrndup(const char *text, size_t size);
RETURNS_MEMORY char *xformat(const char *fmt, ...) PRINTF(1, 2);
RETURNS_MEMORY char *xvformat(const char *fmt, va_list args) PRINTF(1, 0);

/* Returns what a library has just allocated, or aborts if that is NULL. */
__attribute__((returns_nonnull)) void *must_exist(void *memory);

/* Makes `array`, of `capacity` (a size_t) elements, hold at least `needed`. New elements are not zeroed. */
#define GROW(array, capacity, needed) ((array) = mem_grow(array, &(capacity), needed, sizeof *(array)))
RETURNS_MEMORY void *mem_grow(void *array, size_t *capacity, size_t needed, size_t size);

/* Gives the system what has been freed, which the allocator would otherwise keep. */
void mem_trim(void);

/* Many allocations with one lifetime. Zero it to start. */
struct arena {
    struct arena_block *newest;
    size_t total; /* bytes handed out */
};

/* Zeroed, and aligned for any type. */
RETURNS_MEMORY void *arena_alloc(struct arena *arena, size_t count, size_t size);
RETURNS_MEMORY char *arena_strdup(struct arena *arena, const char *text);
RETURNS_MEMORY char *arena_strndup(struct arena *arena, const char *text, size_t size);
void arena_done(struct arena *arena);
