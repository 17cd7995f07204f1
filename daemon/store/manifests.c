#include "store/manifests.h"

#include "base/file.h"
#include "base/log.h"
#include "proto/util/mem.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define STAGED ".new"

enum { MAX_MANIFEST_BYTES = 512 << 20, MAX_LINE_BYTES = 256 };

struct manifests {
    char *home;
    bool has_thread; /* `thread` is yet to be joined */
    pthread_t thread;
    pthread_mutex_t lock;      /* over the rest */
    struct json_object *dirty; /* the paths to sync, as an object's keys */
    int64_t written, synced;   /* generations */
    bool syncing, sync_failed;
};

static char *folder_of(const char *home, enum manifest_kind kind)
{
    return xformat("%s/manifests/%s", home, kind == MANIFEST_MODEL ? "models" : "names");
}

static char *path_of(const char *home, enum manifest_kind kind, const char *hash, const char *suffix)
{
    AUTO_FREE char *folder = folder_of(home, kind);
    return xformat("%s/%s%s", folder, hash, suffix);
}

struct digest manifest_hash(const char *key)
{
    AUTO_FREE char *lower = xstrdup(key);
    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return digest_sha256(str_of(lower));
}

/* Writes the line and its hash over the start of the file, so a line of the same length needs no new space. */
static int write_line(const char *path, const char *line, struct err *err)
{
    AUTO_FREE char *folder = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    if (access(folder, F_OK) < 0 && file_make_folders(folder, err) < 0)
        return -1;
    AUTO_FREE char *text = xformat("%s\n%s\n", line, digest_sha256(str_of(line)).hex);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_errno(err, errno, "cannot create %s", path);
    if (file_write_at(fd, str_of(text), 0, err) < 0)
        return err_wrap(err, "%s", path);
    return ftruncate(fd, (off_t)strlen(text)) < 0 ? err_errno(err, errno, "cannot write %s", path) : 0;
}

/* Returns the line, to be freed, or NULL unless the file can be read and matches its hash. */
static char *read_line(const char *path, size_t limit)
{
    AUTO_BUF struct buf text = { 0 };
    struct err ignored;
    if (file_read(path, limit, &text, &ignored) < 0)
        return NULL;
    struct str line = { text.at, strcspn(text.at, "\n") };
    AUTO_FREE char *ending = xformat("\n%s\n", digest_sha256(line).hex);
    if (strcmp(text.at + line.size, ending) != 0)
        return NULL;
    text.at[line.size] = 0;
    return TAKE(text.at);
}

static char *read_state(const char *home, const char *name)
{
    AUTO_FREE char *path = xformat("%s/manifests/%s", home, name);
    return read_line(path, MAX_LINE_BYTES);
}

static int write_state(const char *home, const char *name, const char *line, struct err *err)
{
    AUTO_FREE char *path = xformat("%s/manifests/%s", home, name);
    return write_line(path, line, err);
}

static char boot_id[40];

/* Where /proc is hidden, the time stands in for the id, so that only this process trusts what it has not synced. */
static void read_boot_id(void)
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, boot_id, strlen("01234567-0123-0123-0123-0123456789ab")) <= 0)
        snprintf(boot_id, sizeof boot_id, "%036lld", (long long)time(NULL));
}

static const char *this_boot(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot_id);
    return boot_id;
}

static int64_t synced_generation(const char *home)
{
    AUTO_FREE char *line = read_state(home, "generation");
    return line ? strtoll(line, NULL, 10) : -1;
}

int64_t manifests_generation(const char *home)
{
    int64_t synced = synced_generation(home);
    AUTO_FREE char *line = read_state(home, "unsynced");
    return line && ends_with(line, this_boot()) ? MAX(synced, strtoll(line, NULL, 10)) : synced;
}

struct manifests *manifests_open(const char *home)
{
    struct manifests *manifests = xcalloc(1, sizeof *manifests);
    *manifests = (struct manifests){ .home = xstrdup(home), .dirty = json_object_new_object() };
    manifests->written = manifests->synced = synced_generation(home);
    pthread_mutex_init(&manifests->lock, NULL);
    return manifests;
}

void manifests_close(struct manifests *manifests)
{
    if (manifests->has_thread)
        pthread_join(manifests->thread, NULL);
    pthread_mutex_destroy(&manifests->lock);
    json_object_put(manifests->dirty);
    free(manifests->home);
    free(manifests);
}

const char *manifests_home(const struct manifests *manifests)
{
    return manifests->home;
}

static void mark_dirty(struct manifests *manifests, const char *path)
{
    pthread_mutex_lock(&manifests->lock);
    json_set(manifests->dirty, path, NULL);
    pthread_mutex_unlock(&manifests->lock);
}

/* A file that has been deleted since needs no sync, and some file systems cannot sync a folder. */
static int sync_path(const char *path, bool *fsync_failed, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    *fsync_failed = fd >= 0 && fsync(fd) < 0 && errno != EINVAL;
    return *fsync_failed || (fd < 0 && errno != ENOENT) ? err_errno(err, errno, "cannot sync %s", path) : 0;
}

/* The registry's log is synced too, so that a power cut never leaves `generation` ahead of a sound database. SQLite
 * holds no lock on that file, so closing it here takes none away. */
static int sync_generation(const char *home, struct json_object *dirty, int64_t generation, bool *fsync_failed,
                           struct err *err)
{
    static const char *const ALWAYS[] = { "manifests/models", "manifests/names", "manifests", "registry.db-wal", "." };
    json_object_object_foreach (dirty, manifest, nothing) {
        if (sync_path(manifest, fsync_failed, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < COUNT(ALWAYS); i++) {
        AUTO_FREE char *path = xformat("%s/%s", home, ALWAYS[i]);
        if (sync_path(path, fsync_failed, err) < 0)
            return -1;
    }
    AUTO_FREE char *line = xformat("%019" PRId64, generation);
    return write_state(home, "generation", line, err);
}

/* Changes that come during one round of syncs share the next. After a failed fsync(), `generation` stays behind until
 * the next start, since a second one can succeed for data that the first has lost. After any other failure, the next
 * change tries again. */
static void *run_sync(void *context)
{
    struct manifests *manifests = context;
    bool failed, fsync_failed = false;
    pthread_mutex_lock(&manifests->lock);
    do {
        AUTO(json_object) *dirty = manifests->dirty;
        int64_t generation = manifests->written;
        manifests->dirty = json_object_new_object();
        pthread_mutex_unlock(&manifests->lock);
        struct err err;
        failed = sync_generation(manifests->home, dirty, generation, &fsync_failed, &err) < 0;
        if (failed)
            log_warning("the manifests may not outlast a power cut: %s", err.msg);
        pthread_mutex_lock(&manifests->lock);
        json_object_object_foreach (dirty, path, nothing) {
            if (failed)
                json_set(manifests->dirty, path, NULL);
        }
        manifests->synced = failed ? manifests->synced : generation;
    } while (!failed && (manifests->synced != manifests->written || json_object_object_length(manifests->dirty)));
    manifests->sync_failed = fsync_failed;
    manifests->syncing = false;
    pthread_mutex_unlock(&manifests->lock);
    return NULL;
}

int manifests_set_generation(struct manifests *manifests, int64_t generation, struct err *err)
{
    AUTO_FREE char *line = xformat("%019" PRId64 " %s", generation, this_boot());
    if (write_state(manifests->home, "unsynced", line, err) < 0)
        return -1;
    pthread_mutex_lock(&manifests->lock);
    bool starts = !manifests->syncing && !manifests->sync_failed &&
                  (generation != manifests->synced || json_object_object_length(manifests->dirty));
    manifests->written = generation;
    manifests->syncing |= starts;
    pthread_mutex_unlock(&manifests->lock);
    if (!starts)
        return 0;
    if (manifests->has_thread)
        pthread_join(manifests->thread, NULL);
    manifests->has_thread = pthread_create(&manifests->thread, NULL, run_sync, manifests) == 0;
    if (!manifests->has_thread)
        run_sync(manifests);
    return 0;
}

void manifests_save_checksum(const struct manifests *manifests, struct digest checksum)
{
    struct err ignored;
    write_state(manifests->home, "checksum", checksum.hex, &ignored);
}

bool manifests_checksum_is(const struct manifests *manifests, struct digest checksum)
{
    AUTO_FREE char *line = read_state(manifests->home, "checksum");
    return line && strcmp(line, checksum.hex) == 0;
}

int manifest_stage(struct manifests *manifests, enum manifest_kind kind, const char *hash, struct json_object *manifest,
                   struct err *err)
{
    AUTO_FREE char *path = path_of(manifests->home, kind, hash, STAGED);
    if (write_line(path, json_object_to_json_string_ext(manifest, JSON_C_TO_STRING_NOSLASHESCAPE), err) == 0)
        return 0;
    unlink(path);
    return -1;
}

int manifest_publish(struct manifests *manifests, enum manifest_kind kind, const char *hash, struct err *err)
{
    AUTO_FREE char *from = path_of(manifests->home, kind, hash, STAGED);
    AUTO_FREE char *to = path_of(manifests->home, kind, hash, "");
    if (rename(from, to) < 0)
        return err_errno(err, errno, "cannot write %s", to);
    mark_dirty(manifests, to);
    return 0;
}

void manifest_unstage(struct manifests *manifests, enum manifest_kind kind, const char *hash)
{
    AUTO_FREE char *path = path_of(manifests->home, kind, hash, STAGED);
    unlink(path);
}

int manifest_delete(struct manifests *manifests, enum manifest_kind kind, const char *hash, struct err *err)
{
    AUTO_FREE char *path = path_of(manifests->home, kind, hash, "");
    return unlink(path) < 0 && errno != ENOENT ? err_errno(err, errno, "cannot delete %s", path) : 0;
}

int manifests_read(struct manifests *manifests, enum manifest_kind kind, struct json_object **ret, struct err *err)
{
    AUTO_FREE char *path = folder_of(manifests->home, kind);
    DIR *folder = opendir(path);
    if (!folder && errno != ENOENT)
        return err_errno(err, errno, "cannot read %s", path);
    *ret = json_object_new_object();
    /* A killed daemon may have left manifests that were never synced. */
    AUTO_FREE char *written = read_state(manifests->home, "unsynced");
    bool unsynced = !written || strtoll(written, NULL, 10) != synced_generation(manifests->home);
    struct digest hash;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (ends_with(entry->d_name, STAGED))
            unlinkat(dirfd(folder), entry->d_name, 0);
        if (!digest_parse(str_of(entry->d_name), &hash))
            continue;
        AUTO_FREE char *file = path_of(manifests->home, kind, hash.hex, "");
        AUTO_FREE char *line = read_line(file, MAX_MANIFEST_BYTES);
        if (line && unsynced)
            mark_dirty(manifests, file);
        json_set(*ret, hash.hex, line ? json_tokener_parse(line) : NULL);
    }
    if (folder)
        closedir(folder);
    return 0;
}
