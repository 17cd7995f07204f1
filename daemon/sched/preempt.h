/* preempt.h: what happens to requests when their contexts outgrow the memory. For the loop thread. */
#pragma once

#include "sched/task.h"

/* `tasks` has the oldest first. Call preempt_hold_back() before they advance, and preempt_resolve() after. */
void preempt_hold_back(const struct tasks *tasks);
void preempt_resolve(const struct tasks *tasks, bool one_has_finished);
