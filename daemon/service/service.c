#include "service/service.h"

#include "base/log.h"
#include "proto/util/str.h"
#include "sched/sched.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

enum { TICK_MS = 1000, MIN_TICK_MS = 10, NS_PER_MS = 1000000 };

struct service {
    struct services *services;
    const struct rpc_server *server;
    const struct httpd *httpd;
    uv_timer_t timer;
    uint64_t watchdog_ms; /* 0 if there is no watchdog */
    bool stuck;
    uint64_t idle_ms, active_at, accepted;
    char *status; /* the last that was sent */
};

static int inherit_rpc(int fd, struct handover *ret, char **path, struct err *err)
{
    struct sockaddr_un address = { 0 };
    socklen_t size = sizeof address - 1;
    if (ret->listener != NO_SOCKET || sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0 || *address.sun_path != '/')
        return err_set(err, ERR_INVALID_REQUEST,
                       "the socket unit must have one ListenStream=, with a path, and Accept=no; one for HTTP needs "
                       "FileDescriptorName=http");
    *ret = (struct handover){ fd, NO_LOCK };
    free(*path);
    *path = xstrdup(address.sun_path);
    return 0;
}

static int inherit_http(int fd, int *ret, struct err *err)
{
    if (*ret != NO_SOCKET || sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, true, 0) <= 0)
        return err_set(err, ERR_INVALID_REQUEST,
                       "the socket unit for HTTP must have one ListenStream=, with a port, and Accept=no");
    *ret = fd;
    return 0;
}

int service_inherit(struct handover *ret, int *ret_http, char **path, struct err *err)
{
    AUTO_FREE char **names = NULL;
    int count = sd_listen_fds_with_names(true, &names), status = 0;
    if (count < 0)
        return err_errno(err, -count, "cannot take the sockets that systemd has passed");
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *name = names[i];
        int fd = SD_LISTEN_FDS_START + i;
        if (status == 0)
            status = strcmp(name, "http") == 0 ? inherit_http(fd, ret_http, err) : inherit_rpc(fd, ret, path, err);
    }
    return status;
}

/* Returns a status line such as "2 models in 14.1 GB, 1 request". */
static char *describe(const struct sched *sched, int *ret_models)
{
    struct model_status model;
    uint64_t bytes = 0;
    int models = 0, requests = 0;
    for (; sched_model_at(sched, models, &model); models++) {
        bytes += model.ram_bytes + model.vram_bytes;
        requests += model.requests;
    }
    *ret_models = models;
    const char *gpu_note = sched_gpu_unavailable_reason(sched) ? "; the GPU is not used (see `moe status`)" : "";
    if (models == 0)
        return xformat("No model is loaded%s", gpu_note);
    return xformat("%d model%s in %s, %d request%s%s", models, plural_s(models), size_text(bytes).text, requests,
                   plural_s(requests), gpu_note);
}

/* A step of the engine takes a fraction of a second and never waits for the disk, so a long one means a hang. */
static void feed_watchdog(struct service *service)
{
    uint64_t step_ms = sched_step_ns(service->services->sched) / NS_PER_MS;
    bool stuck = step_ms > service->watchdog_ms / 2;
    if (stuck && !service->stuck)
        log_warning("the engine has been in one step for %.1f s, so the watchdog is no longer fed",
                    (double)step_ms / 1000);
    if (!(service->stuck = stuck))
        sd_notify(false, "WATCHDOG=1");
}

static void tick(uv_timer_t *timer)
{
    struct service *service = CONTAINER_OF(timer, struct service, timer);
    int models;
    char *status = describe(service->services->sched, &models);
    if (!service->status || strcmp(status, service->status) != 0)
        sd_notifyf(false, "STATUS=%s", status);
    free(service->status);
    service->status = status;
    if (service->watchdog_ms)
        feed_watchdog(service);

    struct client_counts rpc = rpc_server_clients(service->server), http = httpd_clients(service->httpd);
    if (models > 0 || rpc.clients + http.clients > 0 || rpc.accepted + http.accepted != service->accepted)
        service->active_at = uv_now(timer->loop);
    service->accepted = rpc.accepted + http.accepted;
    if (service->idle_ms && uv_now(timer->loop) - service->active_at >= service->idle_ms) {
        log_info("stopping, after %g s with no client and no model", (double)service->idle_ms / 1000);
        service->services->shut_down(service->services);
    }
}

struct service *service_start(struct services *services, const struct rpc_server *server, const struct httpd *httpd,
                              double idle_seconds)
{
    struct service *service = xcalloc(1, sizeof *service);
    uint64_t watchdog_us = 0, period = TICK_MS;
    uv_update_time(services->loop);
    *service = (struct service){ .services = services,
                                 .server = server,
                                 .httpd = httpd,
                                 .idle_ms = (uint64_t)(idle_seconds * 1000),
                                 .active_at = uv_now(services->loop) };
    if (sd_watchdog_enabled(false, &watchdog_us) > 0)
        period = MIN(period, (service->watchdog_ms = howmany(watchdog_us, 1000)) / 4);
    if (service->idle_ms) {
        period = MIN(period, service->idle_ms);
        log_info("moed will stop once it has been idle for %g s", idle_seconds);
    }

    uv_timer_init(services->loop, &service->timer);
    if (sd_notify(false, "READY=1") > 0 || service->idle_ms)
        uv_timer_start(&service->timer, tick, 0, MAX(period, MIN_TICK_MS));
    return service;
}

void service_cancel_idle_exit(struct service *service)
{
    if (service->idle_ms)
        log_info("moed will no longer stop when it is idle, since a client relies on its HTTP port");
    service->idle_ms = 0;
}

void service_stop(struct service *service, bool restarting)
{
    if (!service)
        return;
    sd_notify(false, restarting ? "STATUS=Starting again, since the GPU failed" : "STOPPING=1\nSTATUS=Stopping");
    uv_close((uv_handle_t *)&service->timer, NULL);
}

void service_free(struct service *service)
{
    if (service)
        free(service->status);
    free(service);
}
