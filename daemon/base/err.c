#include "base/err.h"

#include "proto/util/mem.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MSG_BYTES = sizeof((struct err){ 0 }).msg };

/* Formats the variable arguments of the enclosing function, which follow `fmt`, into an array. */
#define FORMAT_INTO(array, fmt)                     \
    do {                                            \
        va_list args;                               \
        va_start(args, fmt);                        \
        vsnprintf(array, sizeof(array), fmt, args); \
        va_end(args);                               \
    } while (0)

/* Puts `text` in place of a range of the message, and moves the spans that follow. The end of a message that no longer
 * fits is lost, with its spans. Returns the range of the new text. */
static struct err_span splice_text(struct err *err, struct err_span old, const char *text)
{
    size_t size = strnlen(text, MSG_BYTES - 1 - old.at), end = old.at + size;
    size_t rest = strnlen(err->msg + old.at + old.size, MSG_BYTES - 1 - end);
    memmove(err->msg + end, err->msg + old.at + old.size, rest);
    memcpy(err->msg + old.at, text, size);
    err->msg[end + rest] = 0;

    struct err_span *spans[] = { &err->param, &err->file, &err->remedy };
    for (size_t i = 0; i < COUNT(spans); i++) {
        if (spans[i]->at >= old.at + old.size)
            spans[i]->at = (uint16_t)(spans[i]->at + size - old.size);
        if (spans[i]->size == 0 || spans[i]->at + spans[i]->size > end + rest)
            *spans[i] = (struct err_span){ 0 };
    }
    return (struct err_span){ old.at, (uint16_t)size };
}

static struct err_span append(struct err *err, const char *text)
{
    return splice_text(err, (struct err_span){ .at = (uint16_t)strlen(err->msg) }, text);
}

void err_write(struct err *err, enum err_code code, const char *fmt, ...)
{
    struct err fresh = { .code = code };
    FORMAT_INTO(fresh.msg, fmt);
    *err = fresh;
}

void err_write_errno(struct err *err, int errnum, const char *fmt, ...)
{
    char context[MSG_BYTES / 2], cause[128]; /* a long name must not crowd out the cause */
    FORMAT_INTO(context, fmt);
    enum err_code code = errnum == ENOENT                       ? ERR_NOT_FOUND
                         : errnum == ENOSPC || errnum == EDQUOT ? ERR_NO_SPACE
                         : errnum == ENOMEM                     ? ERR_OUT_OF_MEMORY
                                                                : ERR_IO;
    err_write(err, code, "%s: %s", context, strerror_r(errnum, cause, sizeof cause));
}

void err_write_param(struct err *err, enum err_code code, const char *param, const char *fmt, ...)
{
    struct err fresh = { .code = code };
    FORMAT_INTO(fresh.msg, fmt);
    splice_text(&fresh, (struct err_span){ 0 }, " ");
    fresh.param = splice_text(&fresh, (struct err_span){ 0 }, param);
    *err = fresh;
}

void err_write_damaged(struct err *err, const char *remedy, const char *fmt, ...)
{
    struct err fresh = { .code = ERR_BAD_CHECKPOINT };
    FORMAT_INTO(fresh.msg, fmt);
    append(&fresh, "; ");
    fresh.remedy = append(&fresh, remedy);
    *err = fresh;
}

void err_prefix_span(struct err *err, struct err_span *span, const char *fmt, ...)
{
    char context[MSG_BYTES / 2]; /* a long name must not crowd out the cause */
    FORMAT_INTO(context, fmt);
    splice_text(err, (struct err_span){ 0 }, ": ");
    struct err_span added = splice_text(err, (struct err_span){ 0 }, context);
    if (span)
        *span = added;
}

void err_replace(struct err *err, struct err_span *span, const char *fmt, ...)
{
    char text[MSG_BYTES / 2];
    FORMAT_INTO(text, fmt);
    *span = splice_text(err, *span, text);
}

char *err_span_text(const struct err *err, struct err_span span)
{
    return span.size ? xstrndup(err->msg + span.at, span.size) : NULL;
}
