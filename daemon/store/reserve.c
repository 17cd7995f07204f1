#include "store/reserve.h"

#include "base/mem.h"

#include <fcntl.h>

enum { RESERVE_BYTES = 1 << 20 };

static char *path_in(const char *home)
{
    return xformat("%s/reserve", home);
}

void reserve_hold(const char *home)
{
    AUTO_FREE char *path = path_in(home);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        posix_fallocate(fd, 0, RESERVE_BYTES);
}

bool reserve_spend(const char *home)
{
    AUTO_FREE char *path = path_in(home);
    return unlink(path) == 0;
}
