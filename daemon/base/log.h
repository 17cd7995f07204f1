/* log.h: one dated line on stderr, or one entry in the journal if that is where stderr goes. For any thread. Prompts,
 * replies and credentials are never logged. */
#pragma once

#include "proto/cc.h"

/* Call this before any other thread starts. */
void log_open(void);

void log_info(const char *fmt, ...) PRINTF(1, 2);
void log_warning(const char *fmt, ...) PRINTF(1, 2);

/* Logs an event of a model. The journal gets the first two arguments as the fields MOE_MODEL and MOE_EVENT. */
void log_model(const char *model, const char *event, const char *fmt, ...) PRINTF(3, 4);
