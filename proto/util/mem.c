#include "proto/util/mem.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

enum { ARENA_BLOCK = 32 << 10 };

struct arena_block {
    struct arena_block *older;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

void *must_exist(void *memory)
{
    if (!memory) {
        fprintf(stderr, "%s: out of memory\n", program_invocation_short_name);
        abort();
    }
    return memory;
}

/* Where a sanitizer or a preloaded allocator has taken over, the first call sets up glibc's own, and without a lock. */
void mem_trim(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    malloc_trim(0);
    pthread_mutex_unlock(&lock);
}

void *xcalloc(size_t count, size_t size)
{
    return must_exist(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must_exist(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return must_exist(strdup(text));
}

char *xstrndup(const char *text, size_t size)
{
    return must_exist(strndup(text, size));
}

char *xvformat(const char *fmt, va_list args)
{
    char *text;
    return must_exist(vasprintf(&text, fmt, args) < 0 ? NULL : text);
}

char *xformat(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    char *text = xvformat(fmt, args);
    va_end(args);
    return text;
}

void *mem_grow(void *array, size_t *capacity, size_t needed, size_t size)
{
    if (array && needed <= *capacity)
        return array;
    *capacity = MAX(MAX(needed, 8), *capacity * 2);
    return xreallocarray(array, *capacity, size);
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        must_exist(NULL);
    bytes = roundup(bytes, alignof(max_align_t));

    struct arena_block *block = arena->newest;
    if (!block || block->size - block->used < bytes) {
        size_t room = MAX(bytes, ARENA_BLOCK);
        block = xcalloc(1, sizeof *block + room);
        block->older = arena->newest;
        block->size = room;
        arena->newest = block;
    }
    block->used += bytes;
    arena->total += bytes;
    return block->bytes + block->used - bytes;
}

char *arena_strndup(struct arena *arena, const char *text, size_t size)
{
    char *copy = arena_alloc(arena, size + 1, 1);
    if (size)
        memcpy(copy, text, size);
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

void arena_done(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
    arena->total = 0;
}
