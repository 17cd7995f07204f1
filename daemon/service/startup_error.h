/* startup_error.h: tells the clients for which systemd started the daemon that it cannot start. If they were left
 * waiting, systemd would start it again and again, and then give up on the socket for good. */
#pragma once

#include "base/err.h"

/* `rpc` and `http` are listening sockets, or negative. Blocks for a second at most. */
void startup_error_send(int rpc, int http, const struct err *err);
