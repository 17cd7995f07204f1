/* spawn.h: starting another program. */
#pragma once

#include <spawn.h>

/* As posix_spawnp(), in a session of its own and with no signal blocked or ignored. It destroys `files`. */
int spawn_apart(char *const *arguments, char *const *variables, posix_spawn_file_actions_t *files, pid_t *ret);
