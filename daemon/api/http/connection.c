#include "api/http/connection.h"

#include "base/mem.h"

#include <errno.h>
#include <fcntl.h>

enum { LINGER_MS = 5000 };

struct peer *peer_new(struct site *site, int fd)
{
    struct peer *peer = xcalloc(1, sizeof *peer);
    *peer = (struct peer){ .site = site, fd, ++site->accepted | 1ull << 63, ++site->peer_count > SITE_MAX_PEERS };
    peer->caller = caller_of_tcp_socket(fd, site->sock_diag);
    LIST_INSERT_HEAD(&site->peers, peer, link);
    uv_timer_init(site->services->loop, &peer->deadline);
    peer_expect_request(peer, true);
    return peer;
}

static void on_timer_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct peer, deadline));
}

static void on_drain_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct peer, drain)->deadline, on_timer_closed);
}

static void peer_free(struct peer *peer)
{
    LIST_REMOVE(peer, link);
    peer->site->peer_count--;
    uv_timer_stop(&peer->deadline);
    if (peer->lingering) {
        uv_close((uv_handle_t *)&peer->drain, on_drain_closed);
        close(peer->fd);
    } else {
        uv_close((uv_handle_t *)&peer->deadline, on_timer_closed);
    }
}

static void on_deadline(uv_timer_t *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, deadline);
    (peer->lingering ? peer_free : peer_hang_up)(peer);
}

void peer_expect_request(struct peer *peer, bool expected)
{
    double seconds = peer->site->config->timeout_seconds;
    if (expected && seconds > 0)
        uv_timer_start(&peer->deadline, on_deadline, (uint64_t)(seconds * 1000), 0);
    else
        uv_timer_stop(&peer->deadline);
}

void peer_hang_up(struct peer *peer)
{
    shutdown(peer->fd, SHUT_RDWR);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct peer *peer = CONTAINER_OF(poll, struct peer, drain);
    char bytes[64 << 10];
    ssize_t size = status < 0 ? 0 : read(peer->fd, bytes, sizeof bytes);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        peer_free(peer);
}

void peer_release(struct peer *peer)
{
    struct site *site = peer->site;
    bool lingers = peer->unread && site->peer_count <= SITE_MAX_PEERS + SITE_SPARE_PEERS;
    peer->fd = lingers ? fcntl(peer->fd, F_DUPFD_CLOEXEC, 0) : -1;
    peer->lingering = peer->fd >= 0 && uv_poll_init(site->services->loop, &peer->drain, peer->fd) == 0;
    if (peer->lingering) {
        uv_poll_start(&peer->drain, UV_READABLE, on_readable);
        uv_timer_start(&peer->deadline, on_deadline, LINGER_MS, 0);
    } else {
        auto_close(&peer->fd);
        peer_free(peer);
    }
}

void peers_close(struct site *site)
{
    while (!LIST_EMPTY(&site->peers))
        peer_free(LIST_FIRST(&site->peers));
}
