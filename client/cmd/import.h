/* import.h: what other verbs need of `moe import`. */
#pragma once

#include "client/rpc.h"

/* Tells the user if other programs have models on this machine. It says nothing if the daemon refuses to look. */
void import_mention(struct rpc *rpc);
