/* model_path.h: makes paths absolute for the daemon, which has another working folder. The caller frees each result. */
#pragma once

#include "proto/cc.h"
#include "proto/paths.h"

MUST_USE char *path_absolute(const char *path);

/* As `mkdir -p`, for the owner alone. Returns false, with errno set, if that fails. */
MUST_USE bool path_make_folder(const char *path);

/* A loaded or tagged folder is still known by its path after it has been deleted. */
enum presence { MUST_EXIST, MAY_BE_GONE };

/* Turns a model as it was typed into its form on the wire. An existing path wins over a name, but a path with no slash
 * does so only if it could be a model. */
MUST_USE int model_path_resolve(const char *typed, enum presence presence, char **ret);
