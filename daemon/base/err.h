/* err.h: a failure is a code from the wire's list and a message that names the thing, the cause and the remedy.
 * A function that can fail returns a negative number and fills the `struct err` that it was given. */
#pragma once

#include "proto/cc.h"
#include "proto/names.h"

#include <stdint.h>

/* A range of bytes in an error's message. Its size is 0 if the message has no such part. */
struct err_span {
    uint16_t at, size;
};

/* An error holds no pointers, so it can be copied by value and passed between threads. The message is for people. Code
 * that must know more than `code` reads the other members, which are set where the error arises. */
struct err {
    enum err_code code;
    char msg[1024];
    struct err_span param;  /* the part of the request that is at fault, such as messages[0].content */
    struct err_span file;   /* the name of the model's file that is at fault */
    struct err_span remedy; /* how to get a good copy of a damaged file */
    uint32_t have, limit;   /* for context_overflow: the tokens of the prompt and of the context, or 0 if unknown */
};

/* Each of these replaces all of `err`. The arguments may point into its old message. */
void err_write(struct err *err, enum err_code code, const char *fmt, ...) PRINTF(3, 4);
/* Writes "message: text of errnum". The code follows from errnum: not_found, no_space, out_of_memory, else io. */
void err_write_errno(struct err *err, int errnum, const char *fmt, ...) PRINTF(3, 4);
/* Writes "param message". */
void err_write_param(struct err *err, enum err_code code, const char *param, const char *fmt, ...) PRINTF(4, 5);
/* Writes "message; remedy", with the code bad_checkpoint. */
void err_write_damaged(struct err *err, const char *remedy, const char *fmt, ...) PRINTF(3, 4);

/* Keeps the first of several errors: writes only if `err`, which started zeroed, holds none yet. */
#define err_write_first(err, ...) ((err)->code ? (void)0 : err_write(err, __VA_ARGS__))

/* Puts "context: " before the message. If `span` is not NULL, it is a member of `err`, and then covers the context. */
void err_prefix_span(struct err *err, struct err_span *span, const char *fmt, ...) PRINTF(3, 4);
#define err_prefix(err, ...) err_prefix_span(err, NULL, __VA_ARGS__)

/* Replaces the text of `span`, which is a member of `err`. */
void err_replace(struct err *err, struct err_span *span, const char *fmt, ...) PRINTF(3, 4);

/* Returns a copy of a span's text, to be freed, or NULL if the span is empty. */
char *err_span_text(const struct err *err, struct err_span span);

/* Each yields -1, so that it can be returned. They are macros so that compilers and analysers see that. */
#define err_set(...) (err_write(__VA_ARGS__), err_failed())
#define err_errno(...) (err_write_errno(__VA_ARGS__), err_failed())
#define err_param(...) (err_write_param(__VA_ARGS__), err_failed())
#define err_damaged(...) (err_write_damaged(__VA_ARGS__), err_failed())
#define err_wrap(...) (err_prefix(__VA_ARGS__), err_failed())
#define err_wrap_param(err, ...) (err_prefix_span(err, &(err)->param, __VA_ARGS__), err_failed())
#define err_wrap_file(err, name) (err_prefix_span(err, &(err)->file, "%s", name), err_failed())
#define err_in_file(err, code, name, ...) (err_write(err, code, __VA_ARGS__), err_wrap_file(err, name))
#define err_copy(err, from) (*(err) = *(from), err_failed())

static inline int err_failed(void)
{
    return -1;
}
