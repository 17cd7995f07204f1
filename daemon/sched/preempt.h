/* preempt.h: what happens to requests when contexts outgrow the memory. For the loop thread. */
#pragma once

#include "sched/task.h"

/* The tasks are by age. Call the first before they move on, and the second after. */
void preempt_hold_back(const struct tasks *tasks);
void preempt_resolve(const struct tasks *tasks, bool one_has_finished);
