#include "store/blobs.h"

#include "base/file.h"
#include "proto/util/mem.h"
#include "store/digest.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

struct claim {
    const void *owner;
    struct digest digest;
};

struct blobs {
    char *archives, *verified, *whole, *partial; /* folders */
    pthread_mutex_t lock;                        /* over the claims */
    struct claim *claims;
    size_t count, capacity;
    struct json_object *claimed; /* {digest: how many claims it has} */
};

DEFINE_AUTO(blobs, blobs_close);

int blobs_open(const char *home, struct blobs **ret, struct err *err)
{
    AUTO(blobs) *blobs = xcalloc(1, sizeof *blobs);
    pthread_mutex_init(&blobs->lock, NULL);
    blobs->claimed = json_object_new_object();
    blobs->archives = xformat("%s/archives", home);
    blobs->verified = xformat("%s/verified", home);
    blobs->whole = xformat("%s/blobs", home);
    blobs->partial = xformat("%s/partial", home);
    if (file_make_folders(blobs->whole, err) < 0 || file_make_folders(blobs->partial, err) < 0)
        return -1;
    mkdir(blobs->verified, 0700); /* on a full disk this may fail, and blobs are then hashed at each load */
    *ret = TAKE(blobs);
    return 0;
}

void blobs_close(struct blobs *blobs)
{
    if (!blobs)
        return;
    pthread_mutex_destroy(&blobs->lock);
    json_object_put(blobs->claimed);
    free(blobs->archives);
    free(blobs->verified);
    free(blobs->whole);
    free(blobs->partial);
    free(blobs->claims);
    free(blobs);
}

static const char *folder_of(const struct blobs *blobs, enum blob_part part)
{
    if (part == BLOB_MEMBERS)
        return blobs->archives;
    return part == BLOB_HASH_RESULT ? blobs->verified : part == BLOB_WHOLE ? blobs->whole : blobs->partial;
}

char *blobs_path(const struct blobs *blobs, const char *digest, enum blob_part part)
{
    static const char *const SUFFIXES[BLOB_PARTS] = { [BLOB_RECORD] = ".record", [BLOB_STAGED] = ".link" };
    return xformat("%s/%s%s", folder_of(blobs, part), digest, SUFFIXES[part] ?: "");
}

const char *blobs_folder(const struct blobs *blobs)
{
    return blobs->whole;
}

bool blobs_exists(const struct blobs *blobs, const char *digest, enum blob_part part)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, part);
    return access(path, F_OK) == 0;
}

bool blobs_has(const struct blobs *blobs, const char *digest, uint64_t size)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_WHOLE);
    struct stat status;
    return stat(path, &status) == 0 && (uint64_t)status.st_size == size;
}

void blobs_flush(const struct blobs *blobs)
{
    AUTO_CLOSE int fd = open(blobs->whole, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        fsync(fd);
}

void blobs_list(const struct blobs *blobs, enum blob_part part, struct json_object *digests)
{
    DIR *folder = opendir(folder_of(blobs, part));
    if (!folder)
        return;
    struct digest digest;
    for (struct dirent *file; (file = readdir(folder));)
        if (digest_parse((struct str){ file->d_name, strcspn(file->d_name, ".") }, &digest))
            json_set(digests, digest.hex, NULL);
    closedir(folder);
}

struct json_object *blobs_unlisted(const struct blobs *blobs, struct json_object *listed)
{
    AUTO(json_object) *present = json_object_new_object();
    struct json_object *unlisted = json_object_new_object();
    blobs_list(blobs, BLOB_WHOLE, present);
    json_object_object_foreach (present, digest, nothing) {
        AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_WHOLE);
        struct stat status;
        if (!json_get(listed, digest) && !blobs_exists(blobs, digest, BLOB_RECORD) && stat(path, &status) == 0)
            json_set_integer(unlisted, digest, status.st_size);
    }
    return unlisted;
}

static void count_claim(struct blobs *blobs, const char *digest, int change)
{
    int64_t count = json_integer(blobs->claimed, digest, 0) + change;
    if (count > 0)
        json_set_integer(blobs->claimed, digest, count);
    else
        json_object_object_del(blobs->claimed, digest);
}

void blobs_claim(struct blobs *blobs, const void *owner, const char *digest)
{
    struct claim claim = { owner };
    digest_parse(str_of(digest), &claim.digest);
    pthread_mutex_lock(&blobs->lock);
    GROW(blobs->claims, blobs->capacity, blobs->count + 1);
    blobs->claims[blobs->count++] = claim;
    count_claim(blobs, claim.digest.hex, 1);
    pthread_mutex_unlock(&blobs->lock);
}

void blobs_release(struct blobs *blobs, const void *owner)
{
    pthread_mutex_lock(&blobs->lock);
    for (size_t i = blobs->count; i-- > 0;) {
        if (blobs->claims[i].owner != owner)
            continue;
        count_claim(blobs, blobs->claims[i].digest.hex, -1);
        blobs->claims[i] = blobs->claims[--blobs->count];
    }
    pthread_mutex_unlock(&blobs->lock);
}

uint64_t blobs_delete(struct blobs *blobs, const char *digest, enum blob_part first)
{
    /* Freeing a large file's blocks is slow. Holding the file open puts that off until the lock is released. */
    int held[BLOB_PARTS] = { -1, -1, -1, -1, -1, -1 };
    pthread_mutex_lock(&blobs->lock);
    for (enum blob_part part = json_get(blobs->claimed, digest) ? BLOB_PARTS : first; part < BLOB_PARTS; part++) {
        AUTO_FREE char *path = blobs_path(blobs, digest, part);
        held[part] = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        unlink(path);
    }
    pthread_mutex_unlock(&blobs->lock);

    uint64_t freed = 0;
    for (enum blob_part part = first; part < BLOB_PARTS; part++) {
        AUTO_CLOSE int fd = held[part];
        struct stat status;
        /* A file that the Hugging Face cache shares frees nothing, and a partial one has holes. */
        if (fd >= 0 && (part == BLOB_WHOLE || part == BLOB_PARTIAL) && fstat(fd, &status) == 0 && status.st_nlink == 0)
            freed += (uint64_t)(part == BLOB_WHOLE ? status.st_size : MIN(status.st_size, status.st_blocks * 512));
    }
    return freed;
}

void blobs_delete_members(struct blobs *blobs, const char *digest)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_MEMBERS);
    pthread_mutex_lock(&blobs->lock);
    if (!json_get(blobs->claimed, digest))
        unlink(path);
    pthread_mutex_unlock(&blobs->lock);
}
