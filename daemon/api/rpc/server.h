/* server.h: the listening socket. */
#pragma once

#include "api/call.h"

struct server;

/* The descriptors of a listening socket and of its lock, for a daemon that starts again. A socket with no lock is
 * systemd's, which makes it, removes it and says who may connect. */
struct handover {
    int listener, lock;
};

enum { NO_LOCK = -1, NO_SOCKET = -1 };

/* A socket that another daemon is serving is `busy`. One that a dead daemon left is replaced. The home, whose
 * lock the caller holds, gets a link to it. `inherited` may be NULL. */
MUST_USE int server_open(struct services *services, const char *path, const struct handover *inherited,
                         struct server **ret, struct err *err);

struct server_use {
    int clients;
    uint64_t accepted; /* ever */
};

struct server_use server_use(const struct server *server);

/* Where it listens now. Valid until server_close(). */
const char *server_path(const struct server *server);

/* Removes the socket and its link, unless it is systemd's, and hangs up on every client. */
void server_stop(struct server *server);

/* Instead of that: hangs up with this reason, but leaves the socket, where new clients wait. */
struct handover server_hand_over(struct server *server, const char *reason);

/* Once the loop has ended. Accepts NULL. */
void server_close(struct server *server);
