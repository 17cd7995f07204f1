/* err.h: a failure is a code from the wire's list and a message that names the thing, the cause and the remedy.
 * A function that can fail returns a negative number and fills the `struct err` that it was given. */
#pragma once

#include "proto/cc.h"
#include "proto/names.h"

struct err {
    enum err_code code;
    char msg[1024];
};

void err_write(struct err *err, enum err_code code, const char *fmt, ...) PRINTF(3, 4);
void err_write_errno(struct err *err, int errnum, const char *fmt, ...) PRINTF(3, 4);
void err_prefix(struct err *err, const char *fmt, ...) PRINTF(2, 3);

/* For a fault that sticks: writes it only if `err`, which started zeroed, holds none yet. */
void err_write_first(struct err *err, enum err_code code, const char *fmt, ...) PRINTF(3, 4);

/* Each yields -1, so that it can be returned. They are macros so that compilers and analysers see that. */
#define err_set(...) (err_write(__VA_ARGS__), err_failed())
/* "message: text of errnum". The code follows from errnum: not_found, no_space, out_of_memory, else io. */
#define err_errno(...) (err_write_errno(__VA_ARGS__), err_failed())
/* Puts "context: " before the message. */
#define err_wrap(...) (err_prefix(__VA_ARGS__), err_failed())

static inline int err_failed(void)
{
    return -1;
}
