#include "base/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Writes "formatted" or "formatted: cause". The arguments may point into the old message. */
PRINTF(3, 0)
__attribute__((nonnull(1))) static void compose(struct err *err, const char *cause, const char *fmt, va_list args)
{
    char text[sizeof err->msg];
    size_t room = cause ? sizeof text / 2 : sizeof text; /* a long name must not crowd out the cause */
    vsnprintf(text, room, fmt, args);
    size_t used = strlen(text);
    if (cause)
        snprintf(text + used, sizeof text - used, ": %.*s", (int)(sizeof text - used - 3), cause);
    memcpy(err->msg, text, strlen(text) + 1);
}

void err_write(struct err *err, enum err_code code, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    compose(err, NULL, fmt, args);
    va_end(args);
    err->code = code;
}

void err_write_first(struct err *err, enum err_code code, const char *fmt, ...)
{
    if (err->code)
        return;
    va_list args;
    va_start(args, fmt);
    compose(err, NULL, fmt, args);
    va_end(args);
    err->code = code;
}

void err_write_errno(struct err *err, int errnum, const char *fmt, ...)
{
    char text[128];
    va_list args;
    va_start(args, fmt);
    compose(err, strerror_r(errnum, text, sizeof text), fmt, args);
    va_end(args);
    err->code = errnum == ENOENT                       ? ERR_NOT_FOUND
                : errnum == ENOSPC || errnum == EDQUOT ? ERR_NO_SPACE
                : errnum == ENOMEM                     ? ERR_OUT_OF_MEMORY
                                                       : ERR_IO;
}

void err_prefix(struct err *err, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    compose(err, err->msg, fmt, args);
    va_end(args);
}
