/* spawn.h: starting another program, and being started by one. */
#pragma once

#include <spawn.h>

/* As posix_spawnp(), in a session of its own and with no signal blocked or ignored. It destroys `files`. */
int spawn_apart(char *const *arguments, char *const *variables, posix_spawn_file_actions_t *files, pid_t *ret);

/* For the start of main(). Opens /dev/null on each of the descriptors 0 to 2 that is closed, since a socket or a file
 * would otherwise get that number, and what is printed would go into it. Writing to such a descriptor still fails. */
void spawn_reserve_standard_fds(void);
