/* startup_error.h: what a daemon that cannot start tells the clients that systemd started it for. Left waiting, they
 * would have it started again and again, until systemd gave up on the socket for good. */
#pragma once

#include "base/err.h"

/* Each is a listening socket, or negative. Blocks for a second at most. */
void startup_error_send(int rpc, int http, const struct err *err);
