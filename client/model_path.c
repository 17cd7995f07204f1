#include "client/model_path.h"

#include "client/term/console.h"
#include "client/term/input.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

char *path_absolute(const char *path)
{
    AUTO_FREE char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    if (!here)
        return xstrdup(path);
    return xformat("%s/%s", text_equal(here, "/") ? "" : here, strncmp(path, "./", 2) == 0 ? path + 2 : path);
}

bool path_make_folder(const char *path)
{
    AUTO_FREE char *part = xformat("%s/", path);
    for (char *slash = part; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(part, 0700) < 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

static bool holds_gguf(const char *path)
{
    DIR *folder = opendir(path);
    bool found = false;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
        found = path_is_gguf(entry->d_name);
    if (folder)
        closedir(folder);
    return found;
}

static bool could_be_model(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return path_is_gguf(path) || path_has_gguf_magic(path);
    AUTO_FREE char *config = xformat("%s/config.json", path);
    return access(config, F_OK) == 0 || holds_gguf(path);
}

/* models/typo.gguf has the form of a repository's name, and should not be sent to the Hub as one. */
static bool is_gguf_in_folder(const char *typed)
{
    AUTO_FREE char *folder = xformat("%.*s/", (int)strcspn(typed, "/"), typed);
    return path_is_gguf(typed) && strchr(typed, '/') && !strchr(typed, ':') && access(folder, F_OK) == 0;
}

int model_path_resolve(const char *typed, enum presence presence, char **ret)
{
    if (!*typed)
        return usage_error("the model's name is empty");
    bool exists = access(typed, F_OK) == 0;
    bool is_path =
        strchr("/.~", *typed) || (exists ? strchr(typed, '/') || could_be_model(typed) : is_gguf_in_folder(typed));
    if (is_path && !exists && presence == MUST_EXIST)
        return errno == ENOENT
                   ? failure("there is no %s %s; check the path", path_is_gguf(typed) ? "file" : "folder", typed)
                   : failure("cannot reach %s: %s", typed, strerror(errno));
    AUTO_FREE char *name = is_path ? path_absolute(typed) : xstrdup(typed);
    AUTO_FREE char *fault = input_fault(name, strlen(name));
    if (fault)
        return failure("the path %s is not UTF-8; move the model, or rename its folder", name);
    *ret = TAKE(name);
    return 0;
}
