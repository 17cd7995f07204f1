#include "proto/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

int spawn_apart(char *const *arguments, char *const *variables, posix_spawn_file_actions_t *files, pid_t *ret)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t traits;
    posix_spawnattr_init(&traits);
    posix_spawnattr_setsigdefault(&traits, &all);
    posix_spawnattr_setsigmask(&traits, &none);
    posix_spawnattr_setflags(&traits, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(ret, arguments[0], files, &traits, arguments, variables);
    posix_spawnattr_destroy(&traits);
    posix_spawn_file_actions_destroy(files);
    return error;
}

void spawn_reserve_standard_fds(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY); /* which takes the lowest free number */
}
