#include "base/derived_dir.h"

#include "base/file.h"
#include "proto/util/mem.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define SOURCE "source"
#define DRAFT "index.draft"

static int open_folder(const char *path)
{
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Returns the size of the folder's files, and deletes them if `deleting`. */
static uint64_t visit(const char *path, bool deleting)
{
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    uint64_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(status.st_mode) &&
            (!deleting || unlinkat(dirfd(folder), entry->d_name, 0) == 0))
            bytes += (uint64_t)status.st_size;
    }
    closedir(folder);
    return bytes;
}

static int write_file(int folder, const char *name, struct str text, struct err *err)
{
    AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_errno(err, errno, "cannot create it");
    if (file_write_at(fd, text, 0, err) < 0)
        return -1;
    return fdatasync(fd) < 0 ? err_errno(err, errno, "cannot write it") : 0;
}

int derived_dir_begin(const char *path, const char *source, struct err *err)
{
    for (;;) {
        if (file_make_folders(path, err) < 0)
            return -1;
        AUTO_CLOSE int fd = open_folder(path);
        if (fd < 0 || flock(fd, LOCK_EX) < 0)
            return err_errno(err, errno, "cannot use %s", path);
        if (access(path, F_OK) < 0) /* it was deleted as abandoned before the lock was taken */
            continue;
        visit(path, true);
        if (source && write_file(fd, SOURCE, str_of(source), err) < 0)
            return err_wrap(err, "%s/" SOURCE, path);
        int locked = fd;
        fd = -1;
        return locked;
    }
}

int derived_dir_finish(int fd, struct str index, struct err *err)
{
    if (write_file(fd, DRAFT, index, err) < 0)
        return err_wrap(err, "the unpacked copy's index");
    if (renameat(fd, DRAFT, fd, DERIVED_DIR_INDEX) < 0)
        return err_errno(err, errno, "cannot store the unpacked copy's index");
    fsync(fd);
    return 0;
}

bool derived_dir_is_finished(const char *path)
{
    AUTO_FREE char *index = xformat("%s/" DERIVED_DIR_INDEX, path);
    return access(index, F_OK) == 0;
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

bool derived_dir_is_unchanged(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    struct stat index, status;
    bool unchanged = fstatat(dirfd(folder), DERIVED_DIR_INDEX, &index, 0) == 0;
    for (const struct dirent *entry; unchanged && (entry = readdir(folder));)
        unchanged = fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 &&
                    (S_ISDIR(status.st_mode) || !is_later(status.st_mtim, index.st_mtim));
    closedir(folder);
    return unchanged;
}

uint64_t derived_dir_bytes(const char *path)
{
    return visit(path, false);
}

uint64_t derived_dir_delete(const char *path)
{
    uint64_t bytes = visit(path, true);
    rmdir(path);
    return bytes;
}

uint64_t derived_dir_delete_abandoned(const char *path)
{
    AUTO_CLOSE int fd = open_folder(path);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && !derived_dir_is_finished(path) ? derived_dir_delete(path)
                                                                                          : 0;
}

char *derived_dir_source(const char *path)
{
    AUTO_FREE char *name = xformat("%s/" SOURCE, path);
    AUTO_BUF struct buf text = { 0 };
    struct err ignored;
    return file_read(name, PATH_MAX, &text, &ignored) == 0 && text.size ? TAKE(text.at) : NULL;
}
