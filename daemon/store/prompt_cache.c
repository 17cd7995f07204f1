#include "store/prompt_cache.h"

#include "base/derived_dir.h"
#include "base/file.h"
#include "base/fileset.h"
#include "proto/util/mem.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#define ROOT "%s/prompt-cache"
#define LOCAL "local-"

enum { NS = 1000000000 };

static const char *suffix_of(bool snapshot)
{
    return snapshot ? ".snapshot" : ".kv";
}

static char *path_of(const char *folder, const struct prompt_file *file)
{
    return xformat("%s/%d-%s%s", folder, file->end, file->key.hex, suffix_of(file->snapshot));
}

bool prompt_file_parse_name(const char *name, struct prompt_file *ret)
{
    enum { MAX_DIGITS = 9 };
    size_t digits = strspn(name, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS || *name == '0' || name[digits] != '-')
        return false;
    struct str hex = { name + digits + 1, strcspn(name + digits + 1, ".") };
    ret->end = (int)strtol(name, NULL, 10);
    ret->snapshot = strcmp(hex.at + hex.size, suffix_of(true)) == 0;
    return strcmp(hex.at + hex.size, suffix_of(ret->snapshot)) == 0 && hex.size == DIGEST_SHA256 &&
           digest_parse(hex, &ret->key);
}

static struct digest checksum_of(const struct prompt_file *file, struct str state)
{
    AUTO(hasher) *hasher = hasher_new(DIGEST_SHA256, 0);
    hasher_add(hasher, str_of(file->key.hex));
    hasher_add(hasher, state);
    return hasher_end(hasher);
}

static int read_checked(const char *path, const struct prompt_file *file, void *into, size_t size, struct err *err)
{
    uint64_t file_size;
    struct digest stored;
    AUTO_CLOSE int fd = file_open(path, &file_size, err);
    if (fd < 0)
        return -1;
    if (file_size != prompt_file_bytes(size))
        return err_set(err, ERR_IO, "it has the wrong size");
    if (file_read_at(fd, into, size, 0, err) < 0 || file_read_at(fd, stored.hex, DIGEST_SHA256, size, err) < 0)
        return -1;
    if (memcmp(stored.hex, checksum_of(file, (struct str){ into, size }).hex, DIGEST_SHA256) != 0)
        return err_set(err, ERR_IO, "it does not match its checksum");
    return 0;
}

int prompt_file_read(const char *folder, const struct prompt_file *file, void *into, size_t size, struct err *err)
{
    AUTO_FREE char *path = path_of(folder, file);
    if (read_checked(path, file, into, size, err) == 0)
        return 0;
    unlink(path);
    return err_wrap(err, "%s", path);
}

static bool set_time(const char *path, uint64_t used_at)
{
    struct timespec time = { (time_t)(used_at / NS), (long)(used_at % NS) };
    return utimensat(AT_FDCWD, path, (struct timespec[]){ time, time }, 0) == 0;
}

static int write_checked(const char *path, const struct prompt_file *file, struct str state, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return err_errno(err, errno, "cannot create it");
    struct digest checksum = checksum_of(file, state);
    return file_write_at(fd, state, 0, err) ?: file_write_at(fd, str_of(checksum.hex), state.size, err);
}

/* Nothing is synced, since the checksum finds what a power cut has torn. */
int prompt_file_write(const char *folder, const struct prompt_file *file, struct str state, uint64_t used_at,
                      struct err *err)
{
    AUTO_FREE char *path = path_of(folder, file);
    AUTO_FREE char *draft = xformat("%s/draft", folder);
    int status = write_checked(draft, file, state, err);
    if (status == 0 && (!set_time(draft, used_at) || rename(draft, path) < 0))
        status = err_errno(err, errno, "cannot store it");
    if (status == 0)
        return 0;
    unlink(draft);
    return err_wrap(err, "%s", path);
}

bool prompt_file_touch(const char *folder, const struct prompt_file *file, uint64_t used_at)
{
    AUTO_FREE char *path = path_of(folder, file);
    return set_time(path, used_at);
}

static char *folder_of(const char *home, const char *id, bool local)
{
    return xformat(ROOT "/%s%s", home, local ? LOCAL : "", strchr(id, ':') ? strchr(id, ':') + 1 : id);
}

char *prompt_cache_folder(const char *home, const char *key)
{
    return *key == '/' ? folder_of(home, digest_sha256(str_of(key)).hex, true) : folder_of(home, key, false);
}

static struct json_object *names_in(const char *folder)
{
    AUTO(fileset) *files = fileset_of_folder(folder);
    return fileset_names(files);
}

size_t prompt_cache_snapshots(const char *folder, struct prompt_file **ret)
{
    AUTO(json_object) *names = names_in(folder);
    struct prompt_file *files = *ret = xcalloc(json_length(names) + 1, sizeof *files);
    size_t count = 0;
    for (size_t i = 0; i < json_length(names); i++)
        count += prompt_file_parse_name(json_str(json_item(names, i)).at, &files[count]) && files[count].snapshot;
    return count;
}

void prompt_cache_add_ids(const char *home, struct json_object *ids)
{
    AUTO_FREE char *root = xformat(ROOT, home);
    AUTO(json_object) *names = names_in(root);
    for (size_t i = 0; i < json_length(names); i++) {
        const char *name = json_str(json_item(names, i)).at;
        struct digest digest;
        if (!digest_parse(str_of(name + (starts_with(name, LOCAL) ? strlen(LOCAL) : 0)), &digest))
            continue;
        AUTO_FREE char *id = xformat("sha256:%s", digest.hex);
        json_set(ids, id, NULL);
    }
}

struct usage {
    struct used_file {
        char *path;
        uint64_t bytes, used_at;
    } * files;
    size_t count, capacity;
    uint64_t bytes;
};

static void add_files(struct usage *usage, const char *folder)
{
    AUTO(json_object) *names = names_in(folder);
    for (size_t i = 0; i < json_length(names); i++) {
        AUTO_FREE char *path = xformat("%s/%s", folder, json_str(json_item(names, i)).at);
        struct stat status;
        if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
            continue;
        uint64_t used_at = (uint64_t)status.st_mtim.tv_sec * NS + (uint64_t)status.st_mtim.tv_nsec;
        if (status.st_mtim.tv_sec > time(NULL) + 1) /* the clock has been set back, and the file must still age */
            used_at = 0;
        GROW(usage->files, usage->capacity, usage->count + 1);
        usage->files[usage->count++] = (struct used_file){ TAKE(path), (uint64_t)status.st_size, used_at };
        usage->bytes += (uint64_t)status.st_size;
    }
}

static int oldest_first(const void *a, const void *b)
{
    const struct used_file *first = a, *second = b;
    return (first->used_at > second->used_at) - (first->used_at < second->used_at);
}

uint64_t prompt_cache_trim(const char *home, uint64_t limit, uint64_t before)
{
    AUTO(json_object) *ids = json_object_new_object();
    prompt_cache_add_ids(home, ids);
    struct usage usage = { 0 };
    json_object_object_foreach (ids, id, nothing) {
        for (int local = 0; local < 2; local++) {
            AUTO_FREE char *folder = folder_of(home, id, local);
            add_files(&usage, folder);
        }
    }
    if (usage.count)
        qsort(usage.files, usage.count, sizeof *usage.files, oldest_first);
    for (size_t i = 0; i < usage.count; i++) {
        if (usage.bytes > limit && usage.files[i].used_at < before && unlink(usage.files[i].path) == 0)
            usage.bytes -= usage.files[i].bytes;
        free(usage.files[i].path);
    }
    free(usage.files);
    return usage.bytes;
}

uint64_t prompt_cache_delete(const char *home, const char *id, bool even_local)
{
    enum { TRIES = 8 }; /* a write that is under way may add a file while the folder is emptied */
    uint64_t freed = 0;
    for (int local = 0; local <= even_local; local++) {
        AUTO_FREE char *folder = folder_of(home, id, local);
        for (int i = 0; i < TRIES && access(folder, F_OK) == 0; i++)
            freed += derived_dir_delete(folder);
    }
    return freed;
}

bool prompt_cache_has(const char *home, const char *path)
{
    AUTO_FREE char *folder = prompt_cache_folder(home, path);
    return access(folder, F_OK) == 0;
}
