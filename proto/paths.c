#include "proto/paths.h"

#include "proto/conf.h"
#include "proto/util/mem.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

static char *join(const char *folder, const char *leaf)
{
    return xformat("%s%s%s", folder, *leaf ? "/" : "", leaf);
}

const char *getenv_nonempty(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

char *paths_in_home(const char *leaf)
{
    const char *home = getenv_nonempty("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return join(home ? home : user ? user->pw_dir : "", leaf);
}

char *paths_xdg(const char *variable, const char *fallback, const char *leaf)
{
    const char *folder = getenv_nonempty(variable);
    if (folder && *folder == '/') /* the XDG specification has a relative one ignored */
        return join(folder, leaf);

    AUTO_FREE char *base = paths_in_home(fallback);
    return join(base, leaf);
}

/* A relative path in the file is a fault, which the daemon reports. */
static char *chosen_path(const char *variable, const char *name)
{
    if (getenv_nonempty(variable))
        return xstrdup(getenv_nonempty(variable));
    AUTO_FREE char *path = conf_lookup(name);
    return path && *path == '/' ? TAKE(path) : NULL;
}

char *paths_home(void)
{
    return chosen_path("MOE_HOME", "home") ?: paths_xdg("XDG_DATA_HOME", ".local/share", "moe");
}

char *paths_socket(const char *home)
{
    const char *runtime = getenv_nonempty("XDG_RUNTIME_DIR");
    return chosen_path("MOE_SOCKET", "socket") ?: runtime ? join(runtime, "moe/moed.sock") : join(home, "moed.sock");
}

char *paths_socket_link(const char *home)
{
    return join(home, "socket");
}

bool path_is_gguf(const char *name)
{
    return fnmatch("*.gguf", name, FNM_CASEFOLD) == 0;
}

bool path_has_gguf_magic(const char *path)
{
    char magic[4];
    struct stat status;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           read(fd, magic, sizeof magic) == sizeof magic && memcmp(magic, "GGUF", sizeof magic) == 0;
}
