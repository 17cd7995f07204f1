/* connection.h: one client of the socket: its messages in, its open calls, and its answers out. */
#pragma once

#include "api/call.h"

#include <sys/queue.h>

struct rpc_connections {
    struct services *services;
    LIST_HEAD(, rpc_connection) each;
    bool open_to_all; /* who can reach the socket */
    int count;
    uint64_t accepted;
    size_t held; /* the memory of the messages of open calls */
};

/* Takes a client's socket, and serves it if the client is the daemon's own user or root, or `open_to_all` is set. */
void rpc_connections_add(struct rpc_connections *connections, int fd);

/* Tells every open call that it is interrupted, and hangs up. */
void rpc_connections_close(struct rpc_connections *connections, const char *reason);
