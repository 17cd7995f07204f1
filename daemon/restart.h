/* restart.h: a lost CUDA context cannot be cured within a process, so moed executes itself again, keeping its socket.
 */
#pragma once

#include "api/server.h"

struct restart {
    struct handover handover;
    int gpu_faults; /* so far */
};

/* Returns only if that failed, with errno set. */
void restart_now(const struct restart *restart, char **argv);

/* Whether this process was started so. */
bool restart_inherit(struct restart *ret);
