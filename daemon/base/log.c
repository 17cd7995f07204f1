#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool to_journal;

void log_open(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat own;
    char identity[48];
    if (!stream || fstat(STDERR_FILENO, &own) < 0)
        return;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)own.st_dev, (uintmax_t)own.st_ino);
    to_journal = strcmp(stream, identity) == 0;
}

PRINTF(4, 0) static void write_entry(int priority, const char *model, const char *event, const char *fmt, va_list args)
{
    char date[32], text[1280];
    vsnprintf(text, sizeof text, fmt, args);
    for (char *at = text; *at; at++) /* names come from outside, and must not forge a line */
        if (iscntrl((unsigned char)*at))
            *at = '?';
    /* With no model, the list ends before its fields. */
    if (to_journal && sd_journal_send("MESSAGE=%s", text, "PRIORITY=%d", priority, "SYSLOG_IDENTIFIER=moed",
                                      model ? "MOE_MODEL=%s" : NULL, model, "MOE_EVENT=%s", event, NULL) >= 0)
        return;
    time_t now = time(NULL);
    struct tm local;
    strftime(date, sizeof date, "%F %T", localtime_r(&now, &local));
    fprintf(stderr, "%s %s%s\n", date, priority == LOG_WARNING ? "warning: " : "", text);
}

void log_info(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    write_entry(LOG_INFO, NULL, NULL, fmt, args);
    va_end(args);
}

void log_warning(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    write_entry(LOG_WARNING, NULL, NULL, fmt, args);
    va_end(args);
}

void log_model(const char *model, const char *event, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    write_entry(LOG_INFO, model, event, fmt, args);
    va_end(args);
}
