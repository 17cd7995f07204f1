/* startup_error.h: what a daemon that cannot start tells the clients that systemd started it for. Left waiting, they
 * would have it started again and again, until systemd gave up on the socket for good. */
#pragma once

#include "base/err.h"

/* Each is a listening socket, or negative. Blocks for a second at most. */
void excuse_to_clients(int rpc, int http, const struct err *err);
