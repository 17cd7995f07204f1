/* service.h: moed under systemd: its sockets, its status line, the watchdog, and leaving when there is nothing to do.
 * With no systemd, only the last has any effect. For the loop thread. */
#pragma once

#include "api/http/httpd.h"

struct service;

/* Takes the sockets that systemd has passed, and leaves alone the results for any that it has not. `*path` becomes a
 * copy of the path of the one for RPC. */
MUST_USE int service_inherit(struct handover *ret, int *ret_http, char **path, struct err *err);

/* Says that the daemon is ready. It shuts down after `idle_seconds` with no client and no model, unless that is 0. */
struct service *service_start(struct services *services, const struct rpc_server *server, const struct httpd *httpd,
                              double idle_seconds);

/* Says that it is stopping, unless it is to start again, and lets go of the loop. These two accept NULL. */
void service_stop(struct service *service, bool restarting);
void service_free(struct service *service); /* once the loop has ended */
