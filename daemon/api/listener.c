#include "api/listener.h"

#include "base/log.h"
#include "proto/util/mem.h"

#include <errno.h>
#include <string.h>

enum { PAUSE_MS = 100, MAX_ACCEPTS_PER_POLL = 16 };

struct listener {
    int fd;
    struct listener_hooks hooks;
    uv_poll_t poll;
    uv_timer_t pause;
    uint64_t next_warning_ms; /* by uv_now() */
};

static void on_readable(uv_poll_t *poll, int status, int events);

static void resume(uv_timer_t *timer)
{
    uv_poll_start(&CONTAINER_OF(timer, struct listener, pause)->poll, UV_READABLE, on_readable);
}

/* The socket stays readable while a client waits, so to go on polling it would spin. */
static void pause_accepting(struct listener *listener)
{
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->pause, resume, PAUSE_MS, 0);
}

static void warn(struct listener *listener, int cause)
{
    enum { INTERVAL_MS = 60000 };
    uint64_t now = uv_now(listener->poll.loop);
    if (now < listener->next_warning_ms)
        return;
    listener->next_warning_ms = now + INTERVAL_MS;
    log_warning("new clients must wait, since none can be accepted: %s%s", strerror(cause),
                cause == EMFILE ? "; raise the limit with `ulimit -n` or LimitNOFILE=" : "");
}

static void on_readable(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    struct listener *listener = CONTAINER_OF(poll, struct listener, poll);
    const struct listener_hooks *hooks = &listener->hooks;
    for (int i = 0; i < MAX_ACCEPTS_PER_POLL; i++) {
        if (hooks->is_full && hooks->is_full(hooks->context)) {
            pause_accepting(listener);
            return;
        }
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        int fd = accept4(listener->fd, (struct sockaddr *)&address, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            hooks->on_client(hooks->context, fd, (struct sockaddr *)&address, size);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            warn(listener, errno);
            pause_accepting(listener);
            return;
        }
    }
}

struct listener *listener_start(uv_loop_t *loop, int fd, struct listener_hooks hooks)
{
    struct listener *listener = xcalloc(1, sizeof *listener);
    *listener = (struct listener){ .fd = fd, .hooks = hooks };
    uv_timer_init(loop, &listener->pause);
    uv_poll_init(loop, &listener->poll, fd); /* which makes the socket non-blocking */
    resume(&listener->pause);
    return listener;
}

static void on_pause_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct listener, pause));
}

static void on_poll_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct listener, poll)->pause, on_pause_closed);
}

int listener_stop(struct listener *listener)
{
    uv_timer_stop(&listener->pause);
    uv_close((uv_handle_t *)&listener->poll, on_poll_closed);
    return listener->fd;
}
