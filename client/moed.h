/* moed.h: reaching the daemon's socket, and starting a daemon if nobody listens there. */
#pragma once

#include "proto/cc.h"

/* The absolute path where moed_connect() last found a daemon, or else where a new one would listen. To be freed. */
MUST_USE char *moed_socket_path(void);

/* Gives a connected socket, or -1 if nobody listens. */
MUST_USE int moed_connect(int *ret);

/* Gives a connected socket, to a new daemon if need be. */
MUST_USE int moed_connect_or_start(int *ret);

/* Runs moed with one flag, to its end, and gives waitpid()'s status. Returns the last 2 kB that it wrote, to be freed;
 * or NULL if it cannot be run. */
MUST_USE char *moed_output(char *flag, int *ret_ending);

/* Runs moed with --check or --check-registry. Returns what that finds wrong, to be freed, or NULL. */
MUST_USE char *moed_check(char *flag);

/* The path of the log of a daemon that moe started. To be freed. */
MUST_USE char *moed_log_path(void);
