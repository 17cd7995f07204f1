/* interrupt.h: Ctrl-C sets a flag and ends whatever wait is under way, so that each verb can wind up in its own way. */
#pragma once

#include "proto/cc.h"

#include <poll.h>

void interrupt_catch(void);
bool interrupted(void);
void interrupt_clear(void);

/* Whether `fd` became ready for `events`. False after `ms` (negative is never), after any signal, and at once while
 * interrupted() holds. An `fd` of -1 makes it a sleep. */
bool wait_for_fd(int fd, short events, int ms);

/* Reads the monotonic clock. */
double seconds_now(void);
