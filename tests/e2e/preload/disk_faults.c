/* A failing disk, for LD_PRELOAD. Reads of the file that FAIL_READS_OF names, under any of its names, fail with EIO.
 * fsync() waits for as long as the file STALL_SYNCS_WHILE exists. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t pread(int fd, void *into, size_t size, off_t offset)
{
    const char *path = getenv("FAIL_READS_OF");
    struct stat failing, file;
    if (path && stat(path, &failing) == 0 && fstat(fd, &file) == 0 && file.st_ino == failing.st_ino) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_pread64, fd, into, size, offset);
}

int fsync(int fd)
{
    const char *path = getenv("STALL_SYNCS_WHILE");
    while (path && access(path, F_OK) == 0)
        usleep(1000);
    return (int)syscall(SYS_fsync, fd);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
