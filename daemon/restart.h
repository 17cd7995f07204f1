/* restart.h: a lost CUDA context cannot be cured within a process, so moed executes itself again, keeping its sockets.
 */
#pragma once

#include "api/rpc/server.h"

struct restart {
    struct handover handover;
    int http;         /* its listening socket, or NO_SOCKET */
    int gpu_faults;   /* so far */
    const char *path; /* of the socket */
};

/* Returns only if that failed, with errno set. */
void restart_now(const struct restart *restart, char **argv);

/* Whether this process was started so. Then it replaces `*path` with a copy of the socket's. */
bool restart_inherit(struct restart *ret, char **path);
