/* Stands in for base/log.c. */
#include "base/log.h"

void log_info(const char *fmt, ...)
{
    (void)fmt;
}

void log_warning(const char *fmt, ...)
{
    (void)fmt;
}

void log_model(const char *model, const char *event, const char *fmt, ...)
{
    (void)model, (void)event, (void)fmt;
}
