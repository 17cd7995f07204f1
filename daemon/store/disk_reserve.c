#include "store/disk_reserve.h"

#include "proto/util/mem.h"

#include <fcntl.h>

enum { RESERVE_BYTES = 1 << 20 };

static char *path_in(const char *home)
{
    return xformat("%s/reserve", home);
}

static void hold(const char *home, off_t bytes)
{
    AUTO_FREE char *path = path_in(home);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        posix_fallocate(fd, 0, bytes);
}

void disk_reserve_hold(const char *home)
{
    hold(home, RESERVE_BYTES);
}

void disk_reserve_hold_part(const char *home)
{
    hold(home, RESERVE_BYTES / 4);
}

bool disk_reserve_release(const char *home)
{
    AUTO_FREE char *path = path_in(home);
    return unlink(path) == 0;
}
