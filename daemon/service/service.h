/* service.h: runs moed under systemd, with its sockets, status line and watchdog, and exits when moed is idle. Without
 * systemd, only the idle exit has any effect. For the loop thread. */
#pragma once

#include "api/http/httpd.h"

struct service;

/* Takes the sockets that systemd has passed. An output is unchanged if its socket was not passed. `*path` becomes a
 * copy of the RPC socket's path. */
MUST_USE int service_inherit(struct handover *ret, int *ret_http, char **path, struct err *err);

/* Says that the daemon is ready. It shuts down after `idle_seconds` with no client and no model, unless that is 0. */
struct service *service_start(struct services *services, const struct rpc_server *server, const struct httpd *httpd,
                              double idle_seconds);

void service_cancel_idle_exit(struct service *service);

/* Tells systemd that moed is stopping or restarting, and closes the timer. These two accept NULL. */
void service_stop(struct service *service, bool restarting);
void service_free(struct service *service); /* once the loop has ended */

/* startup_error.c: tells the clients for which systemd started the daemon that it cannot start. If they were left
 * waiting, systemd would start it again and again, and then give up on the socket for good. `rpc` and `http` are
 * listening sockets, or negative. Blocks for a second at most. */
void startup_error_send(int rpc, int http, const struct err *err);
