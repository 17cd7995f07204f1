/* httpd.h: the HTTP server, which is libmicrohttpd run from the loop, with no threads. */
#pragma once

#include "api/http/config.h"
#include "api/rpc/server.h"

struct httpd;

/* Takes over `listener`, or if that is NO_SOCKET listens at the config's address. *ret stays NULL if there is neither.
 * The config is borrowed. */
MUST_USE int httpd_open(struct services *services, const struct http_config *config, int listener, struct httpd **ret,
                        struct err *err);

/* As httpd_open(), on loopback: at the usual port, or at any free one if that is taken. */
MUST_USE int httpd_open_loopback(struct services *services, const struct http_config *config, struct httpd **ret,
                                 struct err *err);

/* The URL at which this machine reaches the server, to be freed. */
char *httpd_local_url(const struct httpd *httpd);

/* The rest accept NULL. */

struct client_counts httpd_clients(const struct httpd *httpd);

/* Ends open requests with this reason, and hangs up. Returns the listening socket, where new clients wait until the
 * caller closes it, or NO_SOCKET. */
MUST_USE int httpd_stop(struct httpd *httpd, const char *reason);

/* Call it once the loop has ended. */
void httpd_close(struct httpd *httpd);
