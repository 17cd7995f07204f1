#include "api/http/connection.h"

#include "proto/util/mem.h"

#include <errno.h>
#include <fcntl.h>

enum { LINGER_MS = 5000 };

struct http_connection *http_connection_new(struct http_server *server, int fd)
{
    struct http_connection *connection = xcalloc(1, sizeof *connection);
    *connection = (struct http_connection){ .server = server, .fd = fd, .number = ++server->accepted | 1ull << 63 };
    connection->over_limit = ++server->connection_count > HTTP_MAX_CONNECTIONS;
    connection->caller = caller_of_tcp_socket(fd, server->sock_diag);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    uv_timer_init(server->services->loop, &connection->deadline);
    http_connection_expect_request(connection, true);
    return connection;
}

static void on_timer_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct http_connection, deadline));
}

static void on_drain_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct http_connection, drain)->deadline, on_timer_closed);
}

static void connection_free(struct http_connection *connection)
{
    LIST_REMOVE(connection, link);
    connection->server->connection_count--;
    uv_timer_stop(&connection->deadline);
    if (connection->lingering) {
        uv_close((uv_handle_t *)&connection->drain, on_drain_closed);
        close(connection->fd);
    } else {
        uv_close((uv_handle_t *)&connection->deadline, on_timer_closed);
    }
}

static void on_deadline(uv_timer_t *timer)
{
    struct http_connection *connection = CONTAINER_OF(timer, struct http_connection, deadline);
    (connection->lingering ? connection_free : http_connection_shut_down)(connection);
}

void http_connection_expect_request(struct http_connection *connection, bool expected)
{
    double seconds = connection->server->config->timeout_seconds;
    if (expected && seconds > 0)
        uv_timer_start(&connection->deadline, on_deadline, (uint64_t)(seconds * 1000), 0);
    else
        uv_timer_stop(&connection->deadline);
}

void http_connection_shut_down(struct http_connection *connection)
{
    shutdown(connection->fd, SHUT_RDWR);
}

static void on_readable(uv_poll_t *poll, int status, UNUSED int events)
{
    struct http_connection *connection = CONTAINER_OF(poll, struct http_connection, drain);
    char bytes[64 << 10];
    ssize_t size = status < 0 ? 0 : read(connection->fd, bytes, sizeof bytes);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        connection_free(connection);
}

void http_connection_release(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    bool lingers = connection->unread && server->connection_count <= HTTP_MAX_CONNECTIONS + HTTP_SPARE_CONNECTIONS;
    connection->fd = lingers ? fcntl(connection->fd, F_DUPFD_CLOEXEC, 0) : -1;
    connection->lingering =
        connection->fd >= 0 && uv_poll_init(server->services->loop, &connection->drain, connection->fd) == 0;
    if (connection->lingering) {
        uv_poll_start(&connection->drain, UV_READABLE, on_readable);
        uv_timer_start(&connection->deadline, on_deadline, LINGER_MS, 0);
    } else {
        auto_close(&connection->fd);
        connection_free(connection);
    }
}

void http_connections_close(struct http_server *server)
{
    while (!LIST_EMPTY(&server->connections))
        connection_free(LIST_FIRST(&server->connections));
}
