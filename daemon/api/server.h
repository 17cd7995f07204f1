/* server.h: the listening socket. */
#pragma once

#include "api/call.h"

struct server;

/* A socket that another daemon is serving is `busy`. One that a dead daemon left is replaced. The home, whose
 * lock the caller holds, gets a link to it. */
MUST_USE int server_open(struct services *services, const char *path, struct server **ret, struct err *err);

/* Removes the socket and its link, and hangs up on every client. */
void server_stop(struct server *server);

/* Once the loop has ended. Accepts NULL. */
void server_close(struct server *server);
