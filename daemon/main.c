/* moed: reads the options, builds the parts and runs the loop. */
#include "api/http/httpd.h"
#include "base/log.h"
#include "flags.h"
#include "proto/spawn.h"
#include "residency/gpu_check.h"
#include "restart.h"
#include "sched/sched.h"
#include "service/service.h"
#include "service/suspend.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

/* The default idle-exit under systemd, whose socket starts the daemon again. */
enum { IDLE_SECONDS = 600 };

struct daemon {
    struct services services;
    struct rpc_server *server;
    struct httpd *httpd;
    const struct http_config *http_config;
    bool http_activated; /* systemd holds the port, so a request starts the daemon again */
    struct service *service;
    struct suspend *suspend;
    uv_signal_t signals[COUNT(stop_signals)];
    bool stopping, restarting;
    struct restart restart;
};

/* Each service closes its handles on the loop once its work has ended. The caller has stopped the servers. */
static void stop_services(struct daemon *daemon)
{
    daemon->stopping = true;
    service_stop(daemon->service, daemon->restarting);
    suspend_stop(daemon->suspend);
    if (daemon->services.sched)
        sched_stop(daemon->services.sched);
}

static void shut_down(struct services *services)
{
    struct daemon *daemon = CONTAINER_OF(services, struct daemon, services);
    daemon->restarting = false;
    if (daemon->stopping)
        return;
    if (daemon->server)
        rpc_server_stop(daemon->server);
    AUTO_CLOSE int listener = httpd_stop(daemon->httpd, "moed is shutting down");
    stop_services(daemon);
}

/* An agent may be quiet for hours, and cannot start the daemon again, so it does not exit for being idle any more. */
static int listen_http(struct services *services, char **ret_url, struct err *err)
{
    struct daemon *daemon = CONTAINER_OF(services, struct daemon, services);
    if (daemon->stopping)
        return err_set(err, ERR_INTERRUPTED, "moed is shutting down");
    if (!daemon->httpd && httpd_open_loopback(services, daemon->http_config, &daemon->httpd, err) < 0)
        return -1;
    if (!daemon->http_activated)
        service_cancel_idle_exit(daemon->service);
    *ret_url = httpd_local_url(daemon->httpd);
    return 0;
}

static void on_gpu_fault(void *context, const char *message)
{
    struct daemon *daemon = context;
    log_warning("%s", message);
    daemon->restarting = true;
    daemon->restart.gpu_faults++;
    daemon->restart.handover = rpc_server_hand_over(daemon->server, message);
    daemon->restart.http = httpd_stop(daemon->httpd, message);
    stop_services(daemon);
}

static void on_gpu_found(void *context)
{
    struct daemon *daemon = context;
    if (!daemon->stopping)
        daemon->suspend = suspend_watch(daemon->services.loop, daemon->services.sched);
}

static void on_signal(uv_signal_t *signal, UNUSED int number)
{
    shut_down(signal->data);
}

static void watch_signals(struct daemon *daemon)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files is an error like any other */
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        uv_signal_init(daemon->services.loop, &daemon->signals[i]);
        daemon->signals[i].data = &daemon->services;
        uv_signal_start(&daemon->signals[i], on_signal, stop_signals[i]);
        uv_unref((uv_handle_t *)&daemon->signals[i]);
    }
}

/* Every shard of every open model is a descriptor. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static void log_devices(struct sched *sched, const char *socket)
{
    struct device_status devices[MAX_DEVICES];
    int count = sched_devices(sched, devices);
    const struct device_status *cpu = &devices[count - 1];
    log_info("moed %s is listening at %s: %s kernels, %d thread%s, a budget of %s", MOE_VERSION, socket,
             cpu->backend->kernels, cpu->backend->threads, plural_s(cpu->backend->threads), size_text(cpu->limit).text);
    if (count > 1)
        log_info("models will go to the %s, with a budget of up to %s", devices->backend->kernels,
                 size_text(devices->limit).text);
}

static int start(struct daemon *daemon, struct flags *flags, struct err *err)
{
    struct services *services = &daemon->services;
    struct restart *restart = &daemon->restart;
    *restart = (struct restart){ .handover = { NO_SOCKET }, .http = NO_SOCKET };
    if (!restart_inherit(restart, &flags->socket) &&
        service_inherit(&restart->handover, &restart->http, &flags->socket, err) < 0)
        return -1;
    const struct handover *inherited = restart->handover.listener == NO_SOCKET ? NULL : &restart->handover;
    daemon->http_config = &flags->http;
    daemon->http_activated = restart->http != NO_SOCKET && restart->gpu_faults == 0;
    services->http_key = flags->http.key;
    struct device_options device = flags->device;
    device.home = flags->home;
    device.gpu_faults = restart->gpu_faults;
    device.on_gpu_fault = on_gpu_fault;
    device.on_gpu_found = on_gpu_found;
    device.context = daemon;
    if (store_open(services->loop, flags->home, &services->store, err) < 0 ||
        sched_open(services->loop, &device, &services->sched, err) < 0 ||
        httpd_open(services, &flags->http, restart->http, &daemon->httpd, err) < 0 ||
        rpc_server_open(services, flags->socket, inherited, &daemon->server, err) < 0)
        return -1;
    log_devices(services->sched, flags->socket);
    if (sched_has_gpu(services->sched))
        on_gpu_found(daemon);
    /* A port that moed opened itself would close when it exits, so no request to that port could start it again. */
    bool socket_activated = inherited && inherited->lock == NO_LOCK && flags->http.address.any.sa_family == AF_UNSPEC;
    daemon->service = service_start(services, daemon->server, daemon->httpd,
                                    flags->idle_seconds >= 0 ? flags->idle_seconds
                                    : socket_activated       ? IDLE_SECONDS
                                                             : 0);
    return 0;
}

static int serve(struct flags *flags, char **argv)
{
    uv_loop_t *loop = uv_default_loop();
    struct daemon daemon = { { loop, flags->home, .shut_down = shut_down, .listen = listen_http } };
    log_open();
    umask(0077);
    allow_many_files();
    watch_signals(&daemon);

    struct err err;
    bool started = start(&daemon, flags, &err) == 0;
    if (!started) {
        fprintf(stderr, "moed: %s\n", err.msg);
        startup_error_send(daemon.restart.handover.listener, daemon.restart.http, &err);
        shut_down(&daemon.services);
    }
    uv_run(loop, UV_RUN_DEFAULT);

    AUTO_FREE char *path = daemon.restarting ? xstrdup(rpc_server_path(daemon.server)) : NULL;
    daemon.restart.path = path;
    service_free(daemon.service);
    suspend_free(daemon.suspend);
    rpc_server_close(daemon.server);
    httpd_close(daemon.httpd);
    store_close(daemon.services.store);
    if (daemon.restarting) { /* before sched_close(), since a failed driver may hang */
        restart_now(&daemon.restart, argv);
        log_warning("cannot start again: %s", strerror(errno));
    }
    sched_close(daemon.services.sched);
    return started && !daemon.restarting ? 0 : 1;
}

static int refuse_flags(const struct err *err)
{
    struct handover rpc = { NO_SOCKET };
    int http = NO_SOCKET;
    AUTO_FREE char *path = NULL;
    struct err ignored;
    fprintf(stderr, "moed: %s\nTry `moed --help`.\n", err->msg);
    if (service_inherit(&rpc, &http, &path, &ignored) == 0)
        startup_error_send(rpc.listener, http, err);
    return 2;
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct err err;
    int status = 0;
    spawn_reserve_standard_fds();
    if (flags_parse(argc, argv, &flags, &err) < 0) {
        status = refuse_flags(&err);
    } else if (flags.help) {
        fputs(flags_usage, stdout);
    } else if (flags.version) {
        puts("moed " MOE_VERSION);
    } else if ((flags.check_registry && store_check_registry(flags.home, &err) < 0) ||
               (flags.check_gpu && gpu_check(flags.device, &err) < 0)) {
        fprintf(stderr, "moed: %s\n", err.msg);
        status = 1;
    } else if (!flags.check && !flags.check_registry && !flags.check_gpu) {
        status = serve(&flags, argv);
    }
    flags_done(&flags);
    return status;
}
