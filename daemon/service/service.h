/* service.h: moed under systemd: its socket, its status line, the watchdog, and leaving when there is nothing to do.
 * With no systemd, only the last has any effect. For the loop thread. */
#pragma once

#include "api/server.h"

struct service;

/* Takes the socket that systemd has passed, if any, and sets `*path` to a copy of its path. 1 if there is one. */
MUST_USE int service_inherit(struct handover *ret, char **path, struct err *err);

/* Says that the daemon is ready. It shuts down after `idle_seconds` with no client and no model, unless that is 0. */
struct service *service_start(struct services *services, const struct server *server, double idle_seconds);

/* Says that it is stopping, unless it is to start again, and lets go of the loop. These two accept NULL. */
void service_stop(struct service *service, bool restarting);
void service_free(struct service *service); /* once the loop has ended */
