#include "store/verify.h"

#include "base/file.h"
#include "proto/util/mem.h"
#include "store/digest.h"

#include <errno.h>
#include <fcntl.h>

enum { MAX_RESULT_BYTES = 256, MAX_TRIES = 3 };

/* The change time shows even a write whose modification time was put back. The inode is left out, since some file
 * systems number them anew at each mount. */
static char *result_text(enum blob_state state, const struct stat *status)
{
    return xformat("%s %lld %lld.%09ld %lld.%09ld\n", state == BLOB_INTACT ? "intact" : "damaged",
                   (long long)status->st_size, (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                   (long long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

enum blob_state verify_saved_state(const struct blobs *blobs, const char *digest, uint64_t *ret_size)
{
    AUTO_FREE char *blob = blobs_path(blobs, digest, BLOB_WHOLE);
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_HASH_RESULT);
    AUTO_BUF struct buf saved = { 0 };
    struct stat status;
    struct err ignored;
    if (stat(blob, &status) < 0)
        return errno == ENOENT ? BLOB_MISSING : BLOB_UNVERIFIED;
    if (ret_size)
        *ret_size = (uint64_t)status.st_size;
    if (file_read(path, MAX_RESULT_BYTES, &saved, &ignored) < 0)
        return BLOB_UNVERIFIED;
    enum blob_state state = starts_with(saved.at, "intact") ? BLOB_INTACT : BLOB_DAMAGED;
    AUTO_FREE char *current = result_text(state, &status);
    return strcmp(saved.at, current) == 0 ? state : BLOB_UNVERIFIED;
}

bool verify_only_ctime_differs(const struct blobs *blobs, const char *digest)
{
    AUTO_FREE char *blob = blobs_path(blobs, digest, BLOB_WHOLE);
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_HASH_RESULT);
    AUTO_BUF struct buf saved = { 0 };
    struct stat status;
    struct err ignored;
    if (stat(blob, &status) < 0 || file_read(path, MAX_RESULT_BYTES, &saved, &ignored) < 0)
        return false;
    AUTO_FREE char *current = result_text(BLOB_INTACT, &status);
    size_t before_ctime = (size_t)(strrchr(current, ' ') + 1 - current);
    return strncmp(saved.at, current, before_ctime) == 0 && strcmp(saved.at, current) != 0;
}

bool verify_is_usable(const struct blobs *blobs, const char *digest, uint64_t size)
{
    return blobs_has(blobs, digest, size) && verify_saved_state(blobs, digest, NULL) != BLOB_DAMAGED;
}

/* A result that is lost or cut short, as on a full disk, only means that the blob is hashed again. */
void verify_save_state(const struct blobs *blobs, const char *digest, enum blob_state state, const struct stat *status)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_HASH_RESULT);
    AUTO_FREE char *text = result_text(state, status);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct err ignored;
    if (fd >= 0 && file_write_at(fd, str_of(text), 0, &ignored) < 0)
        unlink(path);
}

static int hash(int fd, uint64_t size, const char *digest, struct verify_observer observer, struct err *err)
{
    AUTO(hasher) *hasher = hasher_new(strlen(digest), size);
    while (hasher->done < size) {
        uint64_t before = hasher->done;
        if (hasher_step(hasher, fd, size, err) < 0)
            return BLOB_UNREADABLE;
        if (observer.advance(observer.context, hasher->done - before, err) < 0)
            return -1;
    }
    return strcmp(hasher_end(hasher).hex, digest) == 0 ? BLOB_INTACT : BLOB_DAMAGED;
}

/* Returns BLOB_UNVERIFIED if the blob was written to or replaced meanwhile. */
static int try_blob(const struct blobs *blobs, const char *digest, struct verify_observer observer, struct err *err)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_WHOLE);
    uint64_t size;
    struct stat before, after;
    AUTO_CLOSE int fd = file_open(path, &size, err);
    if (fd < 0)
        return err->code == ERR_NOT_FOUND ? BLOB_MISSING : err_wrap(err, "%s", path);
    if (fstat(fd, &before) < 0)
        return err_errno(err, errno, "cannot read %s", path);
    file_await_new_timestamp(&before);
    int state = hash(fd, (uint64_t)before.st_size, digest, observer, err);
    if (state < 0)
        return -1;
    if (stat(path, &after) < 0 || file_stamp(&before) != file_stamp(&after))
        return BLOB_UNVERIFIED;
    AUTO_FREE char *saved = blobs_path(blobs, digest, BLOB_HASH_RESULT);
    if (state == BLOB_UNREADABLE)
        unlink(saved); /* so that the next use, or a pull, reads the blob again */
    else
        verify_save_state(blobs, digest, state, &before);
    return state;
}

int verify_blob(const struct blobs *blobs, const char *digest, struct verify_observer observer, struct err *err)
{
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        int state = try_blob(blobs, digest, observer, err);
        if (state != BLOB_UNVERIFIED)
            return state;
    }
    return err_set(err, ERR_BUSY, "another program keeps changing %s/%s; try again when it has finished",
                   blobs_folder(blobs), digest);
}
