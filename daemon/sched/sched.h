/* sched.h: which models are loaded, and whose turn it is. For the loop thread. */
#pragma once

#include "base/err.h"

struct sched;

/* Whether a request is using the model with this key, or waiting for it. */
bool sched_is_busy(const struct sched *sched, const char *key);

/* Unloads that model if it is loaded, and returns whether it was. Its open requests end as `interrupted`. */
bool sched_unload(struct sched *sched, const char *key);
