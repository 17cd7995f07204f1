#include "restart.h"

#include "base/mem.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>

static const char VARIABLE[] = "MOED_RESTART";

void restart_now(const struct restart *restart, char **argv)
{
    AUTO_FREE char *text = xformat("%d %d %d", restart->handover.listener, restart->handover.lock, restart->gpu_faults);
    setenv(VARIABLE, text, 1);
    close_range(3, ~0U, CLOSE_RANGE_CLOEXEC); /* the driver's among them, which hold the dead context */
    fcntl(restart->handover.listener, F_SETFD, 0);
    fcntl(restart->handover.lock, F_SETFD, 0);
    execv("/proc/self/exe", argv); /* the same program, even if its file has been replaced */
}

bool restart_inherit(struct restart *ret)
{
    const char *text = getenv(VARIABLE);
    struct handover *handover = &ret->handover;
    bool restarted = text && sscanf(text, "%d %d %d", &handover->listener, &handover->lock, &ret->gpu_faults) == 3 &&
                     fcntl(handover->listener, F_SETFD, FD_CLOEXEC) == 0 &&
                     fcntl(handover->lock, F_SETFD, FD_CLOEXEC) == 0;
    unsetenv(VARIABLE);
    if (restarted)
        prctl(PR_SET_NAME, "moed"); /* and not "exe" */
    else
        *ret = (struct restart){ 0 };
    return restarted;
}
