#include "store/disk_reserve.h"

#include "proto/util/mem.h"

#include <fcntl.h>

static char *path_in(const char *home)
{
    return xformat("%s/reserve", home);
}

void disk_reserve_hold(const char *home, int bytes)
{
    AUTO_FREE char *path = path_in(home);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        posix_fallocate(fd, 0, bytes);
}

bool disk_reserve_release(const char *home)
{
    AUTO_FREE char *path = path_in(home);
    return unlink(path) == 0;
}
