#include "service/suspend.h"

#include "base/log.h"

#include <fcntl.h>
#include <poll.h>
#include <systemd/sd-bus.h>

#define LOGIND "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"

enum { GPU_POLL_MS = 20 };

struct suspend {
    struct sched *sched;
    sd_bus *bus;
    uv_poll_t poll;
    uv_timer_t timer; /* while the GPU is being released */
    int delay;        /* logind waits while this is open; or -1 */
    bool sleeping;
};

static void let_sleep(struct suspend *suspend)
{
    if (suspend->delay >= 0)
        close(suspend->delay);
    suspend->delay = -1;
}

static int on_delay(sd_bus_message *reply, void *context, UNUSED sd_bus_error *error)
{
    struct suspend *suspend = context;
    int fd;
    let_sleep(suspend);
    if (sd_bus_message_is_method_error(reply, NULL) || sd_bus_message_read(reply, "h", &fd) < 0)
        log_info("logind will not wait for the GPU to be released before a suspend");
    else if (!suspend->sleeping)
        suspend->delay = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return 0;
}

static int ask_for_delay(struct suspend *suspend)
{
    return sd_bus_call_method_async(suspend->bus, NULL, LOGIND, "Inhibit", on_delay, suspend, "ssss", "sleep", "moed",
                                    "Releasing the GPU", "delay");
}

static void poll_gpu_release(uv_timer_t *timer)
{
    struct suspend *suspend = CONTAINER_OF(timer, struct suspend, timer);
    if (sched_holds_gpu(suspend->sched))
        return;
    uv_timer_stop(timer);
    let_sleep(suspend);
}

static void set_sleeping(struct suspend *suspend, bool sleeping)
{
    if (sleeping == suspend->sleeping)
        return;
    log_info(sleeping ? "releasing the GPU for a suspend" : "the machine is awake again");
    sched_suspend(suspend->sched, suspend->sleeping = sleeping);
    if (sleeping) {
        uv_timer_start(&suspend->timer, poll_gpu_release, GPU_POLL_MS, GPU_POLL_MS);
    } else {
        uv_timer_stop(&suspend->timer);
        ask_for_delay(suspend);
    }
}

/* Any user can address a signal to one connection, but the bus passes on a broadcast only if it is logind's. */
static int on_prepare(sd_bus_message *signal, void *context, UNUSED sd_bus_error *error)
{
    int sleeping;
    if (!sd_bus_message_get_destination(signal) && sd_bus_message_read(signal, "b", &sleeping) >= 0)
        set_sleeping(context, sleeping);
    return 0;
}

static void on_bus(uv_poll_t *poll, int status, UNUSED int events)
{
    struct suspend *suspend = CONTAINER_OF(poll, struct suspend, poll);
    while (status >= 0 && (status = sd_bus_process(suspend->bus, NULL)) > 0)
        continue;
    int wanted = status < 0 ? status : sd_bus_get_events(suspend->bus);
    if (wanted >= 0) {
        uv_poll_start(poll, UV_READABLE | (wanted & POLLOUT ? UV_WRITABLE : 0), on_bus);
        return;
    }
    log_warning("the system bus is gone, so the GPU will not be released before a suspend");
    uv_poll_stop(poll);
    set_sleeping(suspend, false);
    let_sleep(suspend);
}

struct suspend *suspend_watch(uv_loop_t *loop, struct sched *sched)
{
    struct suspend *suspend = xcalloc(1, sizeof *suspend);
    *suspend = (struct suspend){ sched, .delay = -1 };
    /* The loop watches a copy of the descriptor, since the library closes its own as soon as the bus goes. */
    int fd = -1;
    if (sd_bus_open_system(&suspend->bus) < 0 ||
        sd_bus_match_signal_async(suspend->bus, NULL, LOGIND, "PrepareForSleep", on_prepare, NULL, suspend) < 0 ||
        ask_for_delay(suspend) < 0 || (fd = fcntl(sd_bus_get_fd(suspend->bus), F_DUPFD_CLOEXEC, 3)) < 0) {
        suspend_free(suspend);
        return NULL;
    }
    uv_timer_init(loop, &suspend->timer);
    uv_poll_init(loop, &suspend->poll, fd);
    on_bus(&suspend->poll, 0, 0);
    return suspend;
}

void suspend_stop(struct suspend *suspend)
{
    if (!suspend)
        return;
    uv_os_fd_t fd = -1;
    uv_fileno((uv_handle_t *)&suspend->poll, &fd);
    uv_close((uv_handle_t *)&suspend->poll, NULL);
    uv_close((uv_handle_t *)&suspend->timer, NULL);
    close(fd);
}

void suspend_free(struct suspend *suspend)
{
    if (!suspend)
        return;
    let_sleep(suspend);
    sd_bus_close_unref(suspend->bus);
    free(suspend);
}
