/* log.h: one dated line on stderr, from any thread. Prompts, replies and credentials are never logged. */
#pragma once

#include "proto/cc.h"

void log_info(const char *fmt, ...) PRINTF(1, 2);
void log_warning(const char *fmt, ...) PRINTF(1, 2);
