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

void log_write(bool warning, const char *model, const char *event, const char *fmt, ...)
{
    char date[32], text[1280];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    for (char *at = text; *at; at++) /* names come from outside, and must not forge a line */
        if (iscntrl((unsigned char)*at))
            *at = '?';
    /* With no model, the list ends before its fields. */
    if (to_journal &&
        sd_journal_send("MESSAGE=%s", text, "PRIORITY=%d", warning ? LOG_WARNING : LOG_INFO, "SYSLOG_IDENTIFIER=moed",
                        model ? "MOE_MODEL=%s" : NULL, model, "MOE_EVENT=%s", event, NULL) >= 0)
        return;
    time_t now = time(NULL);
    struct tm local;
    strftime(date, sizeof date, "%F %T", localtime_r(&now, &local));
    fprintf(stderr, "%s %s%s\n", date, warning ? "warning: " : "", text);
}
