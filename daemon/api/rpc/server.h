/* server.h: the Unix socket on which the RPC protocol is served. */
#pragma once

#include "api/call.h"

struct rpc_server;

/* The descriptors of a listening socket and of its lock, for a daemon that starts again. A socket with no lock is
 * systemd's, which makes it, removes it and says who may connect. */
struct handover {
    int listener, lock;
};

enum { NO_LOCK = -1, NO_SOCKET = -1 };

/* A socket that another daemon is serving is `busy`. One that a dead daemon left is replaced. The home, whose
 * lock the caller holds, gets a link to it. `inherited` may be NULL. */
MUST_USE int rpc_server_open(struct services *services, const char *path, const struct handover *inherited,
                             struct rpc_server **ret, struct err *err);

struct client_counts {
    int clients;
    uint64_t accepted; /* since the daemon started */
};

struct client_counts rpc_server_clients(const struct rpc_server *server);

/* Returns the socket's current path, which is valid until rpc_server_close(). */
const char *rpc_server_path(const struct rpc_server *server);

/* Removes the socket and its link, unless it is systemd's, and hangs up on every client. */
void rpc_server_stop(struct rpc_server *server);

/* Replaces rpc_server_stop() for a restart: hangs up with this reason, but keeps the socket, where new clients wait. */
struct handover rpc_server_hand_over(struct rpc_server *server, const char *reason);

/* Call it once the loop has ended. Accepts NULL. */
void rpc_server_close(struct rpc_server *server);
