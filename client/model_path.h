/* model_path.h: paths, as a daemon that has another working folder needs them. The caller frees each result. */
#pragma once

#include "proto/cc.h"

MUST_USE char *path_absolute(const char *path);

/* With its parents, for the owner alone. False with errno set if that fails. */
MUST_USE bool path_make_folder(const char *path);

/* A loaded or tagged folder is still known by its path after it has been deleted. */
enum presence { MUST_EXIST, MAY_BE_GONE };

/* A model as it was typed, spelt for the wire: a path that exists wins over a name, but one with no slash only if it
 * could be a model. */
MUST_USE int model_path_resolve(const char *typed, enum presence presence, char **ret);

/* Whether it ends in .gguf, in any letter case. */
bool path_is_gguf(const char *name);
