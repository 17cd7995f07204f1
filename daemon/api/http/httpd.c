#include "api/http/httpd.h"

#include "api/http/route.h"
#include "api/listener.h"
#include "base/log.h"
#include "proto/util/mem.h"

#include <math.h>

/* How often MHD_run() is called at shutdown. Each run takes a connection one step, such as sending one block. */
enum { LAST_RUNS = 64 };

enum { MAX_CONNECTIONS = HTTP_MAX_CONNECTIONS + HTTP_SPARE_CONNECTIONS };

struct httpd {
    struct http_server server;
    struct MHD_Daemon *daemon;
    struct listener *listener;
    uv_poll_t poll;
    uv_timer_t timer;
    union address address;
    char *url;
};

static void on_timer(uv_timer_t *timer);

static void run(struct httpd *httpd)
{
    MHD_run(httpd->daemon);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (MHD_get_timeout(httpd->daemon, &wait_ms) != MHD_YES)
        uv_timer_stop(&httpd->timer);
    else if (wait_ms > 0)
        uv_timer_start(&httpd->timer, on_timer, wait_ms, 0);
    else /* libuv would run a timer of 0 again and again, before anything else */
        uv_async_send(&httpd->server.wake);
}

static void on_timer(uv_timer_t *timer)
{
    run(CONTAINER_OF(timer, struct httpd, timer));
}

static void on_wake(uv_async_t *wake)
{
    run(CONTAINER_OF(wake, struct httpd, server.wake));
}

static void on_ready(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    run(CONTAINER_OF(poll, struct httpd, poll));
}

static void on_connection(void *server, struct MHD_Connection *mhd, void **connection,
                          enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *connection =
            http_connection_new(server, MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else
        http_connection_release(*connection);
}

/* libmicrohttpd calls this for the headers, for each piece of the body, and then until there is a response. */
static enum MHD_Result on_request(void *server, struct MHD_Connection *mhd, const char *path, const char *method,
                                  UNUSED const char *version, const char *bytes, size_t *size, void **state)
{
    struct exchange *exchange = *state;
    if (!exchange) {
        struct http_connection *connection =
            MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
        const char *rest;
        const struct route *route = routes_find(path, &rest);
        *state = exchange = exchange_new(server, routes_find_api(path), mhd, connection);
        http_receive_headers(exchange, route, method, path);
        connection->unread = exchange->finished;
        return exchange->finished ? exchange_respond(exchange) : MHD_YES;
    }
    if (*size > 0) {
        http_receive_body(exchange, (struct str){ bytes, *size });
        *size = 0;
        return MHD_YES;
    }
    if (!exchange->received) {
        exchange->received = true;
        http_connection_expect_request(exchange->connection, false);
        http_receive_end(exchange, path);
    }
    return exchange_respond(exchange);
}

static void on_completed(UNUSED void *server, UNUSED struct MHD_Connection *mhd, void **state,
                         UNUSED enum MHD_RequestTerminationCode code)
{
    struct exchange *exchange = TAKE(*state);
    if (!exchange)
        return;
    http_connection_expect_request(exchange->connection, true);
    exchange_free(exchange);
}

static void on_client(void *context, int fd, const struct sockaddr *address, socklen_t size)
{
    struct httpd *httpd = context;
    MHD_add_connection(httpd->daemon, fd, address, size); /* which closes the socket if it fails */
    uv_async_send(&httpd->server.wake);
}

static bool is_full(void *context)
{
    struct httpd *httpd = context;
    return MHD_get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections >= MAX_CONNECTIONS;
}

/* libmicrohttpd is not given the listening socket, on which it would spin when the process is out of descriptors. */
static struct MHD_Daemon *start_daemon(struct http_server *server)
{
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS },
        { MHD_OPTION_CONNECTION_TIMEOUT, (intptr_t)ceil(server->config->timeout_seconds) },
        { MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server },
        { MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server },
        { MHD_OPTION_END },
    };
    return MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
                            on_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
}

int httpd_open(struct services *services, const struct http_config *config, int listener, struct httpd **ret,
               struct err *err)
{
    union address address = listener == NO_SOCKET ? config->address : address_of(listener);
    if (address.any.sa_family == AF_UNSPEC)
        return 0;
    if (!config->key && !address_is_loopback(&address)) {
        AUTO_FREE char *url = address_url(&address);
        return err_set(err, ERR_INVALID_REQUEST,
                       "other machines could reach %s, so it needs a key; set api-key-file or api-key", url);
    }
    if (listener == NO_SOCKET && (listener = address_listen(&address, err)) < 0)
        return -1;

    AUTO_FREE struct httpd *httpd = xcalloc(1, sizeof *httpd);
    httpd->server = (struct http_server){ services, config };
    httpd->daemon = start_daemon(&httpd->server);
    if (!httpd->daemon)
        return err_set(err, ERR_IO, "libmicrohttpd cannot start");
    httpd->server.sock_diag = caller_open_sock_diag(listener);
    if (httpd->server.sock_diag < 0 && !config->key)
        log_warning(
            "this kernel cannot tell whose a TCP connection is (it lacks tcp_diag), so HTTP will refuse everyone "
            "until api-key-file is set");
    httpd->address = address_of(listener);
    services->http_url = httpd->url = address_url(&httpd->address);
    uv_async_init(services->loop, &httpd->server.wake, on_wake);
    uv_timer_init(services->loop, &httpd->timer);
    uv_poll_init(services->loop, &httpd->poll, MHD_get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_start(&httpd->poll, UV_READABLE, on_ready);
    httpd->listener = listener_start(services->loop, listener, (struct listener_hooks){ on_client, is_full, httpd });
    log_info("HTTP is at %s%s", httpd->url, config->key ? ", and needs the key" : ", for this user alone");
    *ret = TAKE(httpd);
    return 0;
}

int httpd_open_loopback(struct services *services, const struct http_config *config, struct httpd **ret,
                        struct err *err)
{
    enum { USUAL_PORT = 12434 };
    union address address = { .ipv4 = { AF_INET, htons(USUAL_PORT), { htonl(INADDR_LOOPBACK) } } };
    int listener = address_listen(&address, err);
    address.ipv4.sin_port = 0;
    if (listener < 0 && (listener = address_listen(&address, err)) < 0)
        return -1;
    if (httpd_open(services, config, listener, ret, err) == 0)
        return 0;
    close(listener);
    return -1;
}

char *httpd_local_url(const struct httpd *httpd)
{
    union address address = httpd->address;
    if (address.any.sa_family == AF_INET && address.ipv4.sin_addr.s_addr == htonl(INADDR_ANY))
        address.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (address.any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address.ipv6.sin6_addr))
        address.ipv6.sin6_addr = in6addr_loopback;
    return address_url(&address);
}

struct client_counts httpd_clients(const struct httpd *httpd)
{
    return httpd ? (struct client_counts){ httpd->server.connection_count, httpd->server.accepted }
                 : (struct client_counts){ 0 };
}

int httpd_stop(struct httpd *httpd, const char *reason)
{
    if (!httpd)
        return NO_SOCKET;
    struct http_server *server = &httpd->server;
    int listener = listener_stop(httpd->listener);
    server->stopping = true;
    struct err err;
    err_write(&err, ERR_INTERRUPTED, "%s", reason);
    struct exchange *exchange;
    LIST_FOREACH (exchange, &server->exchanges, link)
        exchange_fail(exchange, &err);
    for (int i = 0; i < LAST_RUNS && !LIST_EMPTY(&server->exchanges); i++)
        MHD_run(httpd->daemon);

    uv_close((uv_handle_t *)&httpd->poll, NULL);
    uv_close((uv_handle_t *)&httpd->timer, NULL);
    uv_close((uv_handle_t *)&server->wake, NULL);
    MHD_stop_daemon(httpd->daemon);
    http_connections_close(server);
    auto_close(&server->sock_diag);
    return listener;
}

void httpd_close(struct httpd *httpd)
{
    if (httpd)
        free(httpd->url);
    free(httpd);
}
