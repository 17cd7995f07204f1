#include "base/file.h"

#include "proto/util/mem.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <time.h>

int file_open(const char *path, uint64_t *ret_size, struct err *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return err_errno(err, errno, "cannot open it");
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
        close(fd);
        return err_set(err, ERR_BAD_CHECKPOINT, "it is not a regular file");
    }
    *ret_size = (uint64_t)status.st_size;
    return fd;
}

int file_read_at(int fd, void *into, size_t size, uint64_t offset, struct err *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)into + done, size - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR)
            return err_errno(err, errno, "cannot read it");
        if (got == 0)
            return err_damaged(err, "download it again", "it ends early");
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

int file_write_at(int fd, struct str bytes, uint64_t offset, struct err *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t put = pwrite(fd, bytes.at + done, bytes.size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return err_errno(err, errno, "cannot write it");
        done += put > 0 ? (size_t)put : 0;
    }
    return 0;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t file_stamp(const struct stat *status)
{
    const uint64_t parts[] = { status->st_ino, (uint64_t)status->st_size, nanoseconds(status->st_mtim),
                               nanoseconds(status->st_ctim) };
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT(parts); i++)
        stamp = (stamp ^ parts[i]) * 0x9e3779b97f4a7c15;
    return stamp;
}

void file_await_new_timestamp(const struct stat *status)
{
    /* Two ticks of the slowest kernel clock; or FAT's step, where the file system keeps whole seconds. */
    const uint64_t step = status->st_ctim.tv_nsec ? 20000000 : 2000000000;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t age = nanoseconds(now) - nanoseconds(status->st_ctim); /* huge for a time in the future */
    if (age < step)
        nanosleep(&(struct timespec){ (time_t)((step - age) / 1000000000), (long)((step - age) % 1000000000) }, NULL);
}

uint64_t file_written_at(int fd)
{
    struct stat status;
    return fstat(fd, &status) < 0 ? 0 : nanoseconds(status.st_mtim);
}

uint64_t file_free_bytes(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 && disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

int file_read(const char *path, size_t limit, struct buf *ret, struct err *err)
{
    uint64_t size;
    AUTO_CLOSE int fd = file_open(path, &size, err);
    if (fd < 0)
        return -1;
    if (size > limit)
        return err_set(err, ERR_BAD_CHECKPOINT, "its %s are over the limit of %s", size_text(size).text,
                       size_text(limit).text);
    AUTO_FREE char *bytes = xcalloc(size + 1, 1);
    if (file_read_at(fd, bytes, size, 0, err) < 0)
        return -1;
    *ret = (struct buf){ TAKE(bytes), size, size + 1 };
    return 0;
}

int file_refuse_lfs_pointer(struct str start, struct err *err)
{
    struct str mark = str_of("version https://git-lfs");
    if (start.size < mark.size || memcmp(start.at, mark.at, mark.size) != 0)
        return 0;
    return err_damaged(err, "run `git lfs pull` in its folder", "it is a Git LFS pointer, not the file");
}

int file_make_folders(const char *path, struct err *err)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *folder = xstrndup(path, (size_t)(end - path));
        if (mkdir(folder, 0700) < 0 && errno != EEXIST)
            return err_errno(err, errno, "cannot create the folder %s", folder);
    }
    return 0;
}

bool file_name_is_safe(const char *name)
{
    for (;; name++) {
        size_t size = strcspn(name, "/");
        if (size <= 2 && strspn(name, ".") == size)
            return false;
        name += size;
        if (!*name)
            return true;
    }
}
