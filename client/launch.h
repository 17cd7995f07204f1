/* launch.h: reaching the daemon's socket, and starting a daemon if nobody listens there. */
#pragma once

#include "proto/cc.h"

/* The absolute path where launch_connect() last found a daemon, or else where a new one would listen. To be freed. */
MUST_USE char *launch_socket(void);

/* Gives a connected socket, or -1 if nobody listens. */
MUST_USE int launch_connect(int *ret);

/* Gives a connected socket, to a new daemon if need be. */
MUST_USE int launch_daemon(int *ret);

/* Returns what `moed --check` finds wrong with moed.conf, to be freed, or NULL. */
MUST_USE char *launch_check_conf(void);

/* Returns what `moed --check-registry` finds wrong, to be freed, or NULL. */
MUST_USE char *launch_check_registry(void);

/* The path of the log of a daemon that moe started. To be freed. */
MUST_USE char *launch_log(void);
