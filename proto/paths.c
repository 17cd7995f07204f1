#include "proto/paths.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char *join(const char *folder, const char *leaf)
{
    char *path;
    if (asprintf(&path, "%s%s%s", folder, *leaf ? "/" : "", leaf) < 0)
        abort();
    return path;
}

static const char *setting(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

char *paths_xdg(const char *variable, const char *fallback, const char *leaf)
{
    const char *folder = setting(variable);
    if (folder && *folder == '/') /* the XDG specification has a relative one ignored */
        return join(folder, leaf);

    const char *home = setting("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    char *base = join(home ? home : user ? user->pw_dir : "", fallback), *path = join(base, leaf);
    free(base);
    return path;
}

char *paths_home(void)
{
    const char *home = setting("MOE_HOME");
    return home ? join(home, "") : paths_xdg("XDG_DATA_HOME", ".local/share", "moe");
}

char *paths_socket(const char *home)
{
    const char *socket = setting("MOE_SOCKET"), *runtime = setting("XDG_RUNTIME_DIR");
    if (socket)
        return join(socket, "");
    return runtime ? join(runtime, "moe/moed.sock") : join(home, "moed.sock");
}

char *paths_socket_link(const char *home)
{
    return join(home, "socket");
}
