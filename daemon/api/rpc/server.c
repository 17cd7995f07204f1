#include "api/rpc/server.h"

#include "api/listener.h"
#include "api/rpc/connection.h"
#include "base/file.h"
#include "base/log.h"
#include "proto/paths.h"
#include "proto/util/mem.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

enum { EXIT_POLL_MS = 250 };

struct rpc_server {
    struct listener *listener;
    struct rpc_connections connections;
    int lock;
    char *path, *link;
    ino_t inode;
    uv_fs_event_t watcher;
    uv_timer_t exit_timer;
};

static int make_address(const char *path, struct sockaddr_un *ret, struct err *err)
{
    if (strlen(path) >= sizeof ret->sun_path)
        return err_set(err, ERR_IO, "the socket's path, %s, is over %zu bytes; set a shorter one in MOE_SOCKET", path,
                       sizeof ret->sun_path - 1);
    *ret = (struct sockaddr_un){ AF_UNIX };
    memcpy(ret->sun_path, path, strlen(path) + 1);
    return 0;
}

static bool is_listening(const struct sockaddr_un *address)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN;
}

/* Returns a descriptor that holds the lock on the path. Any socket that is then found there is systemd's, or is
 * stale. */
static int lock_socket_path(const struct sockaddr_un *address, struct err *err)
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

/* Removes only a symbolic link. Any other file of that name is the user's, and may be the socket itself. */
static void remove_link(const struct rpc_server *server)
{
    struct stat status;
    if (lstat(server->link, &status) == 0 && S_ISLNK(status.st_mode))
        unlink(server->link);
}

/* Most clients need no link, so a disk that is too full for one does not stop the daemon. */
static void create_link(const struct rpc_server *server)
{
    AUTO_FREE char *absolute = *server->path == '/' ? xstrdup(server->path) : realpath(server->path, NULL);
    remove_link(server);
    if (!absolute || symlink(absolute, server->link) < 0)
        log_warning("cannot link %s to the socket: %s", server->link, strerror(errno));
}

static bool has_its_socket(const struct rpc_server *server)
{
    struct stat status;
    return lstat(server->path, &status) == 0 && status.st_ino == server->inode;
}

static void on_client(void *connections, int fd, UNUSED const struct sockaddr *address, UNUSED socklen_t size)
{
    rpc_connections_add(connections, fd);
}

static void start_listening(struct rpc_server *server, const char *path, int fd)
{
    struct stat status;
    server->path = xstrdup(path);
    server->inode = lstat(path, &status) == 0 ? status.st_ino : 0;
    create_link(server);
    server->listener =
        listener_start(server->connections.services->loop, fd,
                       (struct listener_hooks){ .on_client = on_client, .context = &server->connections });
}

/* Moves the socket into the home, where the home's lock makes the path ours and its link leads clients to it. */
static void listen_in_home(struct rpc_server *server)
{
    AUTO_FREE char *path = xformat("%s/spare.sock", server->connections.services->home);
    struct sockaddr_un address;
    struct err err;
    unlink(path);
    int fd = make_address(path, &address, &err) < 0 ? -1 : listen_at(&address, &err);
    if (fd < 0) {
        log_warning("%s has been removed, and only HTTP is left: %s", server->path, err.msg);
        return;
    }
    log_warning("%s has been removed, so moed now listens at %s", server->path, path);
    close(listener_stop(server->listener));
    free(server->path);
    start_listening(server, path, fd);
}

static void exit_if_unused(uv_timer_t *timer)
{
    struct rpc_connections *connections = &CONTAINER_OF(timer, struct rpc_server, exit_timer)->connections;
    if (connections->count == 0)
        connections->services->shut_down(connections->services);
}

/* A logout empties XDG_RUNTIME_DIR. Nobody could then reach this daemon, and its lock on the home would keep a new one
 * from starting. */
static void on_socket_change(uv_fs_event_t *watcher, UNUSED const char *name, UNUSED int events, UNUSED int status)
{
    struct rpc_server *server = CONTAINER_OF(watcher, struct rpc_server, watcher);
    if (has_its_socket(server))
        return;
    uv_fs_event_stop(watcher);
    if (server->connections.services->http_url) {
        listen_in_home(server);
        return;
    }
    log_warning("%s has been removed, so moed will stop once nothing can reach it", server->path);
    uv_timer_start(&server->exit_timer, exit_if_unused, 0, EXIT_POLL_MS);
}

static void watch_socket(struct rpc_server *server, uv_loop_t *loop)
{
    uv_timer_init(loop, &server->exit_timer);
    uv_fs_event_init(loop, &server->watcher);
    if (server->lock != NO_LOCK)
        uv_fs_event_start(&server->watcher, on_socket_change, server->path, 0);
}

/* Returns the listening socket, which is still open. */
static int stop_listening(struct rpc_server *server, const char *reason)
{
    uv_close((uv_handle_t *)&server->watcher, NULL);
    uv_close((uv_handle_t *)&server->exit_timer, NULL);
    rpc_connections_close(&server->connections, reason);
    return listener_stop(TAKE(server->listener));
}

int rpc_server_open(struct services *services, const char *path, const struct handover *inherited,
                    struct rpc_server **ret, struct err *err)
{
    struct sockaddr_un address;
    if (make_address(path, &address, err) < 0)
        return -1;
    int lock = inherited ? inherited->lock : lock_socket_path(&address, err);
    if (lock < 0 && !inherited)
        return -1;
    int fd = inherited ? inherited->listener : listen_at(&address, err);
    if (fd < 0) {
        close(lock);
        return -1;
    }

    struct rpc_server *server = xcalloc(1, sizeof *server);
    *server = (struct rpc_server){ .connections = { services, .open_to_all = lock == NO_LOCK }, .lock = lock };
    server->link = paths_socket_link(services->home);
    start_listening(server, path, fd);
    watch_socket(server, services->loop);
    *ret = server;
    return 0;
}

struct client_counts rpc_server_clients(const struct rpc_server *server)
{
    return (struct client_counts){ server->connections.count, server->connections.accepted };
}

const char *rpc_server_path(const struct rpc_server *server)
{
    return server->path;
}

void rpc_server_stop(struct rpc_server *server)
{
    if (server->lock != NO_LOCK)
        remove_link(server);
    if (server->lock != NO_LOCK && has_its_socket(server))
        unlink(server->path);
    close(stop_listening(server, "moed is shutting down"));
}

struct handover rpc_server_hand_over(struct rpc_server *server, const char *reason)
{
    return (struct handover){ stop_listening(server, reason), server->lock == NO_LOCK ? NO_LOCK : dup(server->lock) };
}

void rpc_server_close(struct rpc_server *server)
{
    if (!server)
        return;
    if (server->lock != NO_LOCK)
        close(server->lock);
    free(server->path);
    free(server->link);
    free(server);
}
