/* moed: reads the options, builds the parts and runs the loop. */
#include "api/server.h"
#include "base/log.h"
#include "flags.h"
#include "sched/sched.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

struct daemon {
    struct services services;
    struct server *server;
    uv_signal_t signals[COUNT(stop_signals)];
    bool stopping;
};

/* Each part lets go of the loop once its work has wound down. */
static void shut_down(struct services *services)
{
    struct daemon *daemon = CONTAINER_OF(services, struct daemon, services);
    if (daemon->stopping)
        return;
    daemon->stopping = true;
    if (daemon->server)
        server_stop(daemon->server);
    if (services->sched)
        sched_stop(services->sched);
}

static void on_signal(uv_signal_t *signal, int number)
{
    (void)number;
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

static int start(struct daemon *daemon, const struct flags *flags, struct err *err)
{
    struct services *services = &daemon->services;
    if (store_open(services->loop, flags->home, &services->store, err) < 0 ||
        sched_open(services->loop, &flags->device, &services->sched, err) < 0 ||
        server_open(services, flags->socket, &daemon->server, err) < 0)
        return -1;
    const struct ledger *ledger = sched_ledger(services->sched);
    log_info("moed %s is listening at %s: %s kernels, %d threads, a budget of %s", MOE_VERSION, flags->socket,
             ledger->backend->kernels, ledger->backend->threads, size_text(ledger->budget).text);
    return 0;
}

static int serve(const struct flags *flags)
{
    uv_loop_t *loop = uv_default_loop();
    struct daemon daemon = { { loop, flags->home, .shut_down = shut_down } };
    umask(0077);
    allow_many_files();
    watch_signals(&daemon);

    struct err err;
    bool started = start(&daemon, flags, &err) == 0;
    if (!started) {
        fprintf(stderr, "moed: %s\n", err.msg);
        shut_down(&daemon.services);
    }
    uv_run(loop, UV_RUN_DEFAULT);

    server_close(daemon.server);
    sched_close(daemon.services.sched);
    store_close(daemon.services.store);
    return started ? 0 : 1;
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct err err;
    int status = 0;
    if (flags_parse(argc, argv, &flags, &err) < 0) {
        fprintf(stderr, "moed: %s\nTry `moed --help`.\n", err.msg);
        status = 2;
    } else if (flags.help) {
        fputs(flags_usage, stdout);
    } else if (flags.version) {
        puts("moed " MOE_VERSION);
    } else {
        status = serve(&flags);
    }
    flags_done(&flags);
    return status;
}
