#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

PRINTF(2, 0) static void write_line(const char *level, const char *fmt, va_list args)
{
    char date[32], text[1280];
    time_t now = time(NULL);
    struct tm local;
    strftime(date, sizeof date, "%F %T", localtime_r(&now, &local));
    vsnprintf(text, sizeof text, fmt, args);
    for (char *at = text; *at; at++) /* names come from outside, and must not forge a line */
        if (iscntrl((unsigned char)*at))
            *at = '?';
    fprintf(stderr, "%s %s%s\n", date, level, text);
}

void log_info(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    write_line("", fmt, args);
    va_end(args);
}

void log_warning(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    write_line("warning: ", fmt, args);
    va_end(args);
}
