/* log.h: one dated line on stderr, or one entry in the journal if that is where stderr goes. For any thread. Prompts,
 * replies and credentials are never logged. */
#pragma once

#include "proto/cc.h"

/* Call this before any other thread starts. */
void log_open(void);

void log_write(bool warning, const char *model, const char *event, const char *fmt, ...) PRINTF(4, 5);
#define log_info(...) log_write(false, NULL, NULL, __VA_ARGS__)
#define log_warning(...) log_write(true, NULL, NULL, __VA_ARGS__)

/* Logs an event of a model. The journal gets the first two arguments as the fields MOE_MODEL and MOE_EVENT. */
#define log_model(model, event, ...) log_write(false, model, event, __VA_ARGS__)
