#include "store/manifests.h"

#include "base/file.h"
#include "base/mem.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define STAGED ".new"

enum { MAX_MANIFEST_BYTES = 512 << 20, MAX_GENERATION_BYTES = 256 };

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

int manifest_stage(const char *home, enum manifest_kind kind, const char *hash, struct json_object *manifest,
                   struct err *err)
{
    AUTO_FREE char *path = path_of(home, kind, hash, STAGED);
    if (write_line(path, json_object_to_json_string_ext(manifest, JSON_C_TO_STRING_NOSLASHESCAPE), err) == 0)
        return 0;
    unlink(path);
    return -1;
}

int manifest_publish(const char *home, enum manifest_kind kind, const char *hash, struct err *err)
{
    AUTO_FREE char *from = path_of(home, kind, hash, STAGED);
    AUTO_FREE char *to = path_of(home, kind, hash, "");
    return rename(from, to) < 0 ? err_errno(err, errno, "cannot write %s", to) : 0;
}

void manifest_unstage(const char *home, enum manifest_kind kind, const char *hash)
{
    AUTO_FREE char *path = path_of(home, kind, hash, STAGED);
    unlink(path);
}

int manifest_delete(const char *home, enum manifest_kind kind, const char *hash, struct err *err)
{
    AUTO_FREE char *path = path_of(home, kind, hash, "");
    return unlink(path) < 0 && errno != ENOENT ? err_errno(err, errno, "cannot delete %s", path) : 0;
}

int manifests_read(const char *home, enum manifest_kind kind, struct json_object **ret, struct err *err)
{
    AUTO_FREE char *path = folder_of(home, kind);
    DIR *folder = opendir(path);
    if (!folder && errno != ENOENT)
        return err_errno(err, errno, "cannot read %s", path);
    *ret = json_object_new_object();
    struct digest hash;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (ends_with(entry->d_name, STAGED))
            unlinkat(dirfd(folder), entry->d_name, 0);
        if (!digest_parse(str_of(entry->d_name), &hash))
            continue;
        AUTO_FREE char *file = path_of(home, kind, hash.hex, "");
        AUTO_FREE char *line = read_line(file, MAX_MANIFEST_BYTES);
        json_set(*ret, hash.hex, line ? json_tokener_parse(line) : NULL);
    }
    if (folder)
        closedir(folder);
    return 0;
}

static char *generation_path(const char *home)
{
    return xformat("%s/manifests/generation", home);
}

int64_t manifests_generation(const char *home)
{
    AUTO_FREE char *path = generation_path(home);
    AUTO_FREE char *line = read_line(path, MAX_GENERATION_BYTES);
    return line ? strtoll(line, NULL, 10) : -1;
}

int manifests_set_generation(const char *home, int64_t generation, struct err *err)
{
    AUTO_FREE char *path = generation_path(home);
    AUTO_FREE char *line = xformat("%019" PRId64, generation);
    return write_line(path, line, err);
}
