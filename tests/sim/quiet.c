/* Stands in for base/log.c. */
#include "base/log.h"

void log_write(UNUSED bool warning, UNUSED const char *model, UNUSED const char *event, UNUSED const char *fmt, ...)
{
}
