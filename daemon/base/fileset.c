#include "base/fileset.h"

#include "base/file.h"
#include "base/mem.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

struct fileset {
    char *folder;              /* or else: */
    struct json_object *paths; /* name -> path */
};

struct fileset *fileset_of_folder(const char *folder)
{
    struct fileset *files = xcalloc(1, sizeof *files);
    files->folder = xstrdup(folder);
    return files;
}

struct fileset *fileset_new(void)
{
    struct fileset *files = xcalloc(1, sizeof *files);
    files->paths = json_object_new_object();
    return files;
}

void fileset_add(struct fileset *files, const char *name, const char *path)
{
    json_set_text(files->paths, name, path);
}

void fileset_free(struct fileset *files)
{
    if (!files)
        return;
    free(files->folder);
    json_object_put(files->paths);
    free(files);
}

uint64_t fileset_stamp(const struct fileset *files)
{
    DIR *folder = files->folder ? opendir(files->folder) : NULL;
    uint64_t stamp = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat status;
        if ((ends_with(name, ".json") || ends_with(name, ".jinja") || ends_with(name, ".safetensors")) &&
            fstatat(dirfd(folder), name, &status, 0) == 0)
            stamp += status.st_ino + (uint64_t)status.st_size + (uint64_t)status.st_ctim.tv_sec * 1000000000 +
                     (uint64_t)status.st_ctim.tv_nsec;
    }
    if (folder)
        closedir(folder);
    return stamp;
}

char *fileset_path(const struct fileset *files, const char *name)
{
    if (!files->folder) {
        const char *path = json_text(files->paths, name, NULL);
        return path ? xstrdup(path) : NULL;
    }
    if (!file_name_is_safe(name))
        return NULL;
    /* A file that is there but cannot be reached counts, so that opening it gives the true cause. */
    AUTO_FREE char *path = xformat("%s/%s", files->folder, name);
    struct stat status;
    return lstat(path, &status) == 0 || errno == EACCES ? TAKE(path) : NULL;
}

bool fileset_has(const struct fileset *files, const char *name)
{
    AUTO_FREE char *path = fileset_path(files, name);
    return path != NULL;
}

int fileset_json(const struct fileset *files, const char *name, bool required, struct json_object **ret,
                 struct err *err)
{
    AUTO_FREE char *path = fileset_path(files, name);
    if (path)
        return json_load(path, ret, err) < 0 ? err_wrap(err, "%s", name) : 0;
    if (required)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s is missing", name);
    *ret = NULL;
    return 0;
}
