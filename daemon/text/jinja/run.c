#include "text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_MESSAGE = 700 }; /* leaves room for the callers' context */

int run_guarded(struct run *run, void (*work)(struct run *, void *), void *argument, struct err *err)
{
    run->err = err;
    run->line = 1;
    if (setjmp(run->escape))
        return -1;
    work(run, argument);
    return 0;
}

void run_done(struct run *run)
{
    arena_done(&run->arena);
    json_object_put(run->parsed);
    buf_done(&run->output);
    buf_done(&run->literal);
}

void run_raise(struct run *run, enum err_code code, const char *end, const char *fmt, ...)
{
    char text[MAX_MESSAGE];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    text[str_valid_utf8(str_of(text))] = 0; /* the cut may have split a character */
    err_write(run->err, code, "line %d: %s%s", run->line, text, end);
    longjmp(run->escape, 1);
}

void run_reserve(struct run *run, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > JINJA_MAX_MEMORY - run->memory)
        run_fail(run, "it needs more than the limit of %s of memory", size_text(JINJA_MAX_MEMORY).text);
    run->memory += roundup(bytes, _Alignof(max_align_t));
}

void *run_alloc(struct run *run, size_t count, size_t size)
{
    run_reserve(run, count, size);
    return arena_alloc(&run->arena, count, size);
}
