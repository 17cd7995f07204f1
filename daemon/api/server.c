#include "api/server.h"

#include "api/connection.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "proto/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

struct server {
    uv_pipe_t listener;
    struct connections connections;
    int lock;
    char *path, *link;
};

static bool is_listening(const struct sockaddr_un *address)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN;
}

/* Returns a descriptor whose lock says that the path is ours, and so that any socket there is systemd's or dead. */
static int claim(const struct sockaddr_un *address, struct err *err)
{
    const char *path = address->sun_path;
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_FREE char *lock_path = xformat("%s.lock", path);
    struct stat status;
    bool exists = lstat(path, &status) == 0;
    if (exists && !S_ISSOCK(status.st_mode))
        return err_set(err, ERR_IO, "%s is in the way and is not a socket; choose another with --socket", path);
    if (file_make_folders(dirname(copy), err) < 0)
        return -1;

    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0)
        return err_errno(err, errno, "cannot create %s", lock_path);
    if (flock(lock, LOCK_EX | LOCK_NB) < 0) {
        close(lock);
        return err_set(err, ERR_BUSY, "another moed is serving %s; stop it, or choose another --socket", path);
    }
    if (exists && is_listening(address)) {
        close(lock);
        return err_set(err, ERR_BUSY,
                       "something is already listening at %s; if it is the service, `systemctl --user stop "
                       "moed.socket`, or choose another --socket",
                       path);
    }
    if (exists)
        unlink(path);
    return lock;
}

static int listen_at(const struct sockaddr_un *address, struct err *err)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The file gets the socket's mode, so there is no moment at which others could connect. */
    if (fd >= 0 && fchmod(fd, 0600) == 0 && bind(fd, (const struct sockaddr *)address, sizeof *address) == 0 &&
        listen(fd, SOMAXCONN) == 0)
        return fd;
    err_write_errno(err, errno, "cannot listen at %s", address->sun_path);
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Anything else of that name is the user's, and may be the socket itself. */
static void remove_link(const struct server *server)
{
    struct stat status;
    if (lstat(server->link, &status) == 0 && S_ISLNK(status.st_mode))
        unlink(server->link);
}

/* Most clients need no link, so a disk that is too full for one does not stop the daemon. */
static void publish(const struct server *server)
{
    AUTO_FREE char *absolute = *server->path == '/' ? xstrdup(server->path) : realpath(server->path, NULL);
    remove_link(server);
    if (!absolute || symlink(absolute, server->link) < 0)
        log_warning("cannot link %s to the socket: %s", server->link, strerror(errno));
}

static void on_client(uv_stream_t *listener, int status)
{
    if (status == 0)
        connections_accept(&CONTAINER_OF(listener, struct server, listener)->connections, listener);
}

int server_open(struct services *services, const char *path, const struct handover *inherited, struct server **ret,
                struct err *err)
{
    struct sockaddr_un address = { AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return err_set(err, ERR_IO, "the socket's path, %s, is over %zu bytes; set a shorter one in MOE_SOCKET", path,
                       sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path) + 1);
    int lock = inherited ? inherited->lock : claim(&address, err);
    if (lock < 0 && !inherited)
        return -1;
    int fd = inherited ? inherited->listener : listen_at(&address, err);
    if (fd < 0) {
        close(lock);
        return -1;
    }

    struct server *server = xcalloc(1, sizeof *server);
    *server = (struct server){ .connections = { services, .open_to_all = lock == NO_LOCK },
                               .lock = lock,
                               .path = xstrdup(path) };
    server->link = paths_socket_link(services->home);
    publish(server);
    uv_pipe_init(services->loop, &server->listener, 0);
    uv_pipe_open(&server->listener, fd);
    uv_listen((uv_stream_t *)&server->listener, SOMAXCONN, on_client);
    *ret = server;
    return 0;
}

struct server_use server_use(const struct server *server)
{
    return (struct server_use){ server->connections.count, server->connections.accepted };
}

void server_stop(struct server *server)
{
    if (server->lock != NO_LOCK) {
        remove_link(server);
        unlink(server->path);
    }
    uv_close((uv_handle_t *)&server->listener, NULL);
    connections_close(&server->connections, "moed is shutting down");
}

struct handover server_hand_over(struct server *server, const char *reason)
{
    uv_os_fd_t listener = -1;
    uv_fileno((uv_handle_t *)&server->listener, &listener);
    struct handover handover = { dup(listener), server->lock == NO_LOCK ? NO_LOCK : dup(server->lock) };
    uv_close((uv_handle_t *)&server->listener, NULL);
    connections_close(&server->connections, reason);
    return handover;
}

void server_close(struct server *server)
{
    if (!server)
        return;
    if (server->lock != NO_LOCK)
        close(server->lock);
    free(server->path);
    free(server->link);
    free(server);
}
