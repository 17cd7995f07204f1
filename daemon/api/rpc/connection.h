/* connection.h: the clients of the RPC socket, with their messages, open calls and answers. */
#pragma once

#include "api/call.h"

#include <sys/queue.h>

struct rpc_connections {
    struct services *services;
    LIST_HEAD(, rpc_connection) each;
    bool open_to_all; /* any user who can reach the socket is served */
    int count;
    uint64_t accepted;
    size_t held; /* the bytes of memory that the messages of open calls take */
};

/* Takes a client's socket, and serves it if the client is the daemon's own user or root, or `open_to_all` is set. */
void rpc_connections_add(struct rpc_connections *connections, int fd);

/* Tells every open call that it is interrupted, and hangs up. */
void rpc_connections_close(struct rpc_connections *connections, const char *reason);
