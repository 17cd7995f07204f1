#include "base/fileset.h"

#include "base/file.h"
#include "base/fnv.h"
#include "base/part_name.h"
#include "proto/util/mem.h"

#include <dirent.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct fileset {
    char *folder;              /* NULL if the files are given by `paths` */
    struct json_object *paths; /* name -> path, {head, size} or {tree} */
    char *file;                /* the path of the file that was chosen in the folder, or NULL */
    char *derived_dir;
    struct tracked *tracked; /* NULL until tracking has begun */
};

struct tracked {
    bool active;
    struct json_object *stamps; /* path -> stamp_of() it */
    char *gguf_names;           /* gguf_names_of() the folder, or NULL if it was never listed */
};

struct fileset *fileset_of_folder(const char *folder)
{
    struct fileset *files = xcalloc(1, sizeof *files);
    files->folder = xstrdup(folder);
    return files;
}

struct fileset *fileset_of_path(const char *path)
{
    struct fileset *files = fileset_of_folder(path);
    char *slash = strrchr(files->folder, '/');
    struct stat status;
    if (slash && stat(path, &status) == 0 && !S_ISDIR(status.st_mode)) {
        files->file = xstrdup(path);
        *slash = 0;
    }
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

void fileset_add_head(struct fileset *files, const char *name, struct str head, uint64_t size)
{
    struct json_object *file = json_add_object(files->paths, name);
    json_set(file, "head", json_from_str(head));
    json_set_integer(file, "size", (int64_t)size);
}

void fileset_add_json(struct fileset *files, const char *name, struct json_object *tree)
{
    json_set(files->paths, name, json_set(NULL, "tree", tree));
}

/* Returns NULL unless fileset_add_head() added the file. */
static struct json_object *find_head(const struct fileset *files, const char *name, uint64_t *ret_size)
{
    struct json_object *file = json_get(files->paths, name);
    *ret_size = (uint64_t)json_integer(file, "size", 0);
    return json_get(file, "head");
}

struct fileset *fileset_copy(const struct fileset *files)
{
    struct fileset *copy = files->folder ? fileset_of_path(fileset_source(files)) : fileset_new();
    if (files->paths) {
        json_object_object_foreach (files->paths, name, path)
            fileset_add(copy, name, json_str(path).at);
    }
    fileset_set_derived_dir(copy, files->derived_dir);
    return copy;
}

static void tracked_free(struct tracked *tracked)
{
    if (!tracked)
        return;
    json_object_put(tracked->stamps);
    free(tracked->gguf_names);
    free(tracked);
}

void fileset_free(struct fileset *files)
{
    if (!files)
        return;
    tracked_free(files->tracked);
    free(files->folder);
    free(files->file);
    json_object_put(files->paths);
    free(files->derived_dir);
    free(files);
}

const char *fileset_source(const struct fileset *files)
{
    return files->file ?: files->folder;
}

const char *fileset_chosen(const struct fileset *files)
{
    return files->file ? basename(files->file) : NULL;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(json_str(*(struct json_object *const *)a).at, json_str(*(struct json_object *const *)b).at);
}

static struct json_object *list_names(const struct fileset *files)
{
    struct json_object *names = json_object_new_array();
    DIR *folder = files->folder ? opendir(files->folder) : NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (file_name_is_safe(entry->d_name))
            json_object_array_add(names, json_object_new_string(entry->d_name));
    if (folder)
        closedir(folder);
    if (files->paths) {
        json_object_object_foreach (files->paths, name, file)
            json_object_array_add(names, json_object_new_string(name));
    }
    json_object_array_sort(names, by_name);
    return names;
}

/* Only GGUF names count, since other files, such as downloads under way, come and go. */
static char *gguf_names_of(struct json_object *names)
{
    struct buf text = { 0 };
    buf_add(&text, str_of(""));
    for (size_t i = 0; i < json_length(names); i++)
        if (path_is_gguf(json_str(json_item(names, i)).at))
            buf_format(&text, "%s/", json_str(json_item(names, i)).at);
    return text.at;
}

static bool is_tracking(const struct fileset *files)
{
    return files->tracked && files->tracked->active;
}

struct json_object *fileset_names(const struct fileset *files)
{
    struct json_object *names = list_names(files);
    if (is_tracking(files) && files->folder && !files->tracked->gguf_names)
        files->tracked->gguf_names = gguf_names_of(names);
    return names;
}

const char *fileset_derived_dir(const struct fileset *files)
{
    return files->derived_dir;
}

void fileset_set_derived_dir(struct fileset *files, const char *path)
{
    free(files->derived_dir);
    files->derived_dir = path ? xstrdup(path) : NULL;
}

/* The stamp of the file that a link leads to, or else of the link itself; 0 if there is neither. */
static int64_t stamp_of(const char *path, struct stat *status)
{
    return stat(path, status) == 0 || lstat(path, status) == 0 ? (int64_t)file_stamp(status) : 0;
}

static void track(const struct fileset *files, const char *path)
{
    if (!is_tracking(files) || json_get(files->tracked->stamps, path))
        return;
    struct stat status;
    int64_t stamp = stamp_of(path, &status);
    json_set_integer(files->tracked->stamps, path, stamp);
    if (stamp)
        file_await_new_timestamp(&status);
}

void fileset_begin_tracking(struct fileset *files)
{
    tracked_free(files->tracked);
    files->tracked = xcalloc(1, sizeof *files->tracked);
    *files->tracked = (struct tracked){ true, json_object_new_object() };
}

void fileset_end_tracking(struct fileset *files)
{
    files->tracked->active = false;
}

bool fileset_has_changed(const struct fileset *files)
{
    if (!files->tracked)
        return false;
    struct stat status;
    json_object_object_foreach (files->tracked->stamps, path, stamp) {
        if (stamp_of(path, &status) != json_object_get_int64(stamp))
            return true;
    }
    if (!files->tracked->gguf_names)
        return false;
    AUTO(json_object) *names = list_names(files);
    AUTO_FREE char *gguf_names = gguf_names_of(names);
    return strcmp(gguf_names, files->tracked->gguf_names) != 0;
}

uint64_t fileset_tracked_stamp(const struct fileset *files)
{
    uint64_t hash = FNV_OFFSET_BASIS;
    json_object_object_foreach (files->tracked->stamps, path, value) {
        int64_t stamp = json_object_get_int64(value);
        hash = fnv_add(fnv_add(hash, path, strlen(path) + 1), &stamp, sizeof stamp);
    }
    return hash;
}

char *fileset_path(const struct fileset *files, const char *name)
{
    if (!files->folder) {
        const char *path = json_text(files->paths, name, NULL);
        if (path)
            track(files, path);
        return path ? xstrdup(path) : NULL;
    }
    if (!file_name_is_safe(name))
        return NULL;
    /* A file that is there but cannot be reached counts, so that opening it gives the true cause. */
    AUTO_FREE char *path = xformat("%s/%s", files->folder, name);
    struct stat status;
    track(files, path);
    return lstat(path, &status) == 0 || errno == EACCES ? TAKE(path) : NULL;
}

bool fileset_has(const struct fileset *files, const char *name)
{
    AUTO_FREE char *path = fileset_path(files, name);
    return path || json_get(files->paths, name);
}

int fileset_open(const struct fileset *files, const char *name, uint64_t *ret_size, struct err *err)
{
    AUTO_FREE char *path = fileset_path(files, name);
    if (path)
        return file_open(path, ret_size, err);
    struct json_object *head = find_head(files, name, ret_size);
    if (!head)
        return err_damaged(err, "download it", "it is missing");
    int fd = memfd_create("head", MFD_CLOEXEC);
    if (fd < 0)
        return err_errno(err, errno, "cannot hold its header");
    if (file_write_at(fd, json_str(head), 0, err) == 0)
        return fd;
    close(fd);
    return -1;
}

bool fileset_add_stats(const struct fileset *files, const char *name, struct file_stats *facts)
{
    AUTO_FREE char *path = fileset_path(files, name);
    struct stat status = { 0 };
    uint64_t size;
    if (!find_head(files, name, &size) && (!path || (stat(path, &status) < 0 && errno != EACCES)))
        return false;
    facts->bytes += size + (uint64_t)status.st_size;
    /* A blob's ctime moves whenever another link to it comes or goes. */
    struct timespec times[] = { status.st_mtim, files->folder ? status.st_ctim : status.st_mtim };
    facts->stamp = fnv_add(facts->stamp, name, strlen(name) + 1);
    facts->stamp = fnv_add(facts->stamp, &status.st_size, sizeof status.st_size);
    facts->stamp = fnv_add(facts->stamp, times, sizeof times);
    return true;
}

int fileset_json(const struct fileset *files, const char *name, bool required, struct json_object **ret,
                 struct err *err)
{
    AUTO_FREE char *path = fileset_path(files, name);
    if (path)
        return json_load(path, ret, err) < 0 ? err_wrap(err, "%s", name) : 0;
    struct json_object *tree = json_get(json_get(files->paths, name), "tree");
    if (required && !tree)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s is missing", name);
    *ret = json_object_get(tree);
    return 0;
}
