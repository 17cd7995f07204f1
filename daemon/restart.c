#include "restart.h"

#include "proto/util/mem.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>

static const char VARIABLE[] = "MOED_RESTART";

void restart_now(const struct restart *restart, char **argv)
{
    AUTO_FREE char *text = xformat("%d %d %d %d %s", restart->handover.listener, restart->handover.lock, restart->http,
                                   restart->gpu_faults, restart->path);
    setenv(VARIABLE, text, 1);
    close_range(3, ~0U, CLOSE_RANGE_CLOEXEC); /* the driver's among them, which hold the dead context */
    fcntl(restart->handover.listener, F_SETFD, 0);
    fcntl(restart->handover.lock, F_SETFD, 0);
    fcntl(restart->http, F_SETFD, 0);
    execv("/proc/self/exe", argv); /* the same program, even if its file has been replaced */
}

bool restart_inherit(struct restart *ret, char **path)
{
    const char *text = getenv(VARIABLE);
    struct restart found = { 0 };
    int path_at = 0;
    if (!text ||
        sscanf(text, "%d %d %d %d %n", &found.handover.listener, &found.handover.lock, &found.http, &found.gpu_faults,
               &path_at) != 4 ||
        fcntl(found.handover.listener, F_SETFD, FD_CLOEXEC) < 0)
        return false;
    fcntl(found.handover.lock, F_SETFD, FD_CLOEXEC);
    fcntl(found.http, F_SETFD, FD_CLOEXEC);
    free(*path);
    *path = xstrdup(text + path_at);
    *ret = found;
    unsetenv(VARIABLE);
    prctl(PR_SET_NAME, "moed"); /* and not "exe" */
    return true;
}
