/* restart.h: a lost CUDA context cannot be cured within a process, so moed executes itself again, keeping its sockets.
 */
#pragma once

#include "api/rpc/server.h"

struct restart {
    struct handover handover;
    int http;         /* the listening socket for HTTP, or NO_SOCKET */
    int gpu_faults;   /* how often the GPU has failed so far */
    const char *path; /* the path of the RPC socket */
};

/* Returns only if that failed, with errno set. */
void restart_now(const struct restart *restart, char **argv);

/* Returns whether restart_now() started this process. If so, replaces `*path` with a copy of the RPC socket's path. */
bool restart_inherit(struct restart *ret, char **path);
