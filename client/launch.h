/* launch.h: reaching the daemon's socket, and starting a daemon if nobody listens there. */
#pragma once

#include "proto/cc.h"

/* Where launch_connect() last found a daemon, or else where a new one would listen. Absolute. The caller frees it. */
MUST_USE char *launch_socket(void);

/* Gives a connected socket, or -1 if nobody listens. */
MUST_USE int launch_connect(int *ret);

/* Gives a connected socket, to a new daemon if need be. */
MUST_USE int launch_daemon(int *ret);

/* What `moed --check` says is wrong with moed.conf, to be freed, or NULL. */
MUST_USE char *launch_check_conf(void);

/* The same for the home's registry. */
MUST_USE char *launch_check_registry(void);

/* Where a daemon that moe started writes. The caller frees it. */
MUST_USE char *launch_log(void);
