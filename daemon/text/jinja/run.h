/* run.h: one parse or one render: its memory, its limits and its way out.
 *
 * Nearly every operation on a value can raise an exception, so a failure is a longjmp back to run_guarded() and not a
 * result to pass up. That is safe because the run owns everything: in this folder, never hold what needs releasing. */
#pragma once

#include "proto/util/mem.h"
#include "text/jinja/jinja.h"

#include <setjmp.h>

struct run {
    struct arena arena;
    struct json_object *parsed; /* an array of the trees that values point into, or NULL */
    size_t memory, steps, max_steps;
    int depth, max_depth;

    int line;
    enum err_code fault; /* the code of an ordinary failure */
    struct err *err;
    jmp_buf escape;

    time_t now;
    const atomic_bool *cancelled; /* or NULL */
    struct scope *scope, *spare_scopes;
    struct text *capture; /* where a macro or a block is writing; NULL for the output */
    struct buf output, literal;
};

MUST_USE int run_guarded(struct run *run, void (*work)(struct run *, void *), void *argument, struct err *err);
void run_done(struct run *run);

/* Leaves the run with an error, whose message has the line, the text and then `end`. */
_Noreturn void run_raise(struct run *run, enum err_code code, const char *end, const char *fmt, ...) PRINTF(4, 5);
#define run_fail(run, ...) run_raise(run, (run)->fault, "", __VA_ARGS__)

/* The text names a construct, and is followed by "is not supported". */
#define run_unsupported(run, ...) run_raise(run, ERR_UNSUPPORTED, " is not supported", __VA_ARGS__)

/* Zeroed. */
RETURNS_MEMORY void *run_alloc(struct run *run, size_t count, size_t size);

/* Counts memory that is held outside the arena. */
void run_reserve(struct run *run, size_t count, size_t size);

/* How many bytes make a step: for memcpy and the like, and for a loop that looks at each. */
enum { COPIED_PER_STEP = 32, SCANNED_PER_STEP = 4 };

static inline void run_charge(struct run *run, size_t steps)
{
    run->steps += steps;
    if (run->steps > run->max_steps)
        run_fail(run, "it takes more than the limit of %zu steps", run->max_steps);
}

/* These bracket each recursive call, which bounds the stack. */
static inline void run_enter(struct run *run)
{
    run_charge(run, 1);
    if (run->cancelled && *run->cancelled)
        run_fail(run, "it was cancelled");
    if (++run->depth > run->max_depth)
        run_fail(run, "it nests deeper than the limit of %d levels", run->max_depth);
}

static inline void run_leave(struct run *run)
{
    run->depth--;
}
