#include "client/rpc.h"

#include "client/moed.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { TICK_MS = 100, GREETINGS = 3, PATIENCE_SECONDS = 3 };

/* Not an exit status: the daemon hung up, and the user has not been told. */
enum { LOST = -1 };

static void disconnect(struct rpc *rpc)
{
    auto_close(&rpc->fd);
    rpc->fd = -1;
    wire_reader_done(&rpc->reader);
}

void rpc_free(struct rpc *rpc)
{
    disconnect(rpc);
    json_object_put(rpc->info);
    free(rpc->error);
    free(rpc);
}

/* Sends and frees the bytes. After a failure the daemon may have half a message, so the connection is closed. */
static int transmit(struct rpc *rpc, msgpack_sbuffer *message)
{
    AUTO_FREE char *bytes = message->data;
    if (message->size > WIRE_MAX_BYTES)
        return failure("the request is over the daemon's limit of %d MiB; shorten it, or attach less",
                       WIRE_MAX_BYTES >> 20);
    for (size_t at = 0; at < message->size;) {
        ssize_t sent = send(rpc->fd, bytes + at, message->size - at, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && (errno != EAGAIN || (!wait_for_fd(rpc->fd, POLLOUT, -1) && interrupted()))) {
            disconnect(rpc);
            return interrupted() ? STATUS_INTERRUPTED : LOST;
        }
        at += (size_t)MAX(sent, 0);
    }
    return 0;
}

int rpc_send(struct rpc *rpc, const char *method, struct json_object *options)
{
    msgpack_sbuffer message = { 0 };
    wire_put_request(&message, ++rpc->last_id, method, options);
    json_object_put(options);
    return transmit(rpc, &message);
}

static void cancel(struct rpc *rpc)
{
    msgpack_sbuffer message = { 0 };
    wire_put_cancel(&message, rpc->last_id);
    transmit(rpc, &message);
}

/* Gives the next message, or NULL if a tick passes without one. */
static int receive(struct rpc *rpc, struct json_object **ret)
{
    const char *problem = NULL;
    int found;
    while ((found = wire_next(&rpc->reader, ret, &problem)) == 0 && wait_for_fd(rpc->fd, POLLIN, TICK_MS)) {
        char chunk[1 << 16];
        ssize_t size = recv(rpc->fd, chunk, sizeof chunk, 0);
        if (size <= 0) {
            disconnect(rpc);
            return LOST;
        }
        wire_feed(&rpc->reader, chunk, (size_t)size);
    }
    if (found >= 0)
        return 0;
    disconnect(rpc);
    AUTO_FREE char *path = moed_socket_path();
    return failure("cannot understand the answer from %s: %s", path, problem);
}

/* A response is [1, msgid, error, result]. */
static int accept_response(struct rpc *rpc, struct json_object *response, struct json_object **ret)
{
    struct json_object *error = json_item(response, 2);
    if (error)
        rpc->error = xstrdup(json_as_text(json_length(error) == 2 ? json_item(error, 1) : error));
    else
        *ret = json_object_get(json_item(response, 3));
    return error ? STATUS_FAILED : 0;
}

/* Waits for the response to the last request. */
static int await_response(struct rpc *rpc, const struct listener *listener, struct json_object **ret)
{
    int status = 0;
    while (!status) {
        AUTO(json_object) *message = NULL;
        if ((status = receive(rpc, &message)))
            break;
        bool responds = json_object_get_int(json_item(message, 0)) == WIRE_RESPONSE;
        struct json_object *params = json_item(message, 2); /* a delta is [2, "delta", [msgid, delta]] */
        if (message && json_object_get_int64(responds ? json_item(message, 1) : json_item(params, 0)) != rpc->last_id)
            continue; /* it concerns a request that was cancelled, or not waited for */
        if (responds)
            return accept_response(rpc, message, ret);
        if (interrupted() || (listener && !listener->on_delta(listener->context, json_item(params, 1)))) {
            cancel(rpc);
            return interrupted() ? STATUS_INTERRUPTED : 0;
        }
    }
    return status;
}

static int exchange(struct rpc *rpc, const char *method, struct json_object *options, const struct listener *listener,
                    struct json_object **ret)
{
    free(TAKE(rpc->error));
    int status = rpc_send(rpc, method, options);
    return status ? status : await_response(rpc, listener, ret);
}

static int report_loss(int status)
{
    if (status != LOST)
        return status;
    AUTO_FREE char *log = moed_log_path();
    return failure("moed went away before it had answered; try again. If moe started it, its log is %s", log);
}

int rpc_try(struct rpc *rpc, const char *method, struct json_object *options, const struct listener *listener,
            struct json_object **ret)
{
    return report_loss(exchange(rpc, method, options, listener, ret));
}

int rpc_call(struct rpc *rpc, const char *method, struct json_object *options, struct json_object **ret)
{
    return rpc_report(rpc, rpc_try(rpc, method, options, NULL, ret));
}

int rpc_receive(struct rpc *rpc, struct json_object **ret)
{
    free(TAKE(rpc->error));
    return rpc_report(rpc, report_loss(rpc->fd < 0 ? LOST : await_response(rpc, NULL, ret)));
}

bool rpc_refused(const struct rpc *rpc, enum err_code code)
{
    size_t size = strlen(err_code_name(code));
    return rpc->error && strncmp(rpc->error, err_code_name(code), size) == 0 && rpc->error[size] == ':';
}

int rpc_report(const struct rpc *rpc, int status)
{
    if (rpc->error)
        console_error("%s", rpc->error);
    return status;
}

static bool warn_if_silent(void *since, UNUSED struct json_object *delta)
{
    if (seconds_now() - *(double *)since > PATIENCE_SECONDS)
        console_status("Waiting for moed, which does not answer");
    return true;
}

/* A daemon that is just shutting down may take a connection and drop it, so that is worth another try. */
static int handshake(struct rpc *rpc, int (*reach)(int *fd))
{
    int status = LOST;
    for (int i = 0; i < GREETINGS && status == LOST; i++) {
        disconnect(rpc);
        json_object_put(TAKE(rpc->info));
        free(TAKE(rpc->error));
        if ((status = reach(&rpc->fd)) || rpc->fd < 0)
            return status;
        double since = seconds_now();
        status = exchange(rpc, "info", NULL, &(struct listener){ warn_if_silent, &since }, &rpc->info);
    }
    console_clear_status();
    return rpc_report(rpc, report_loss(status));
}

int rpc_check_version(const struct rpc *rpc)
{
    const char *version = json_text(rpc->info, "version", "");
    bool speaks = json_integer(rpc->info, "protocol", 0) == MOE_PROTOCOL;
    if (!speaks || !text_equal(version, MOE_VERSION))
        console_error("this is moe " MOE_VERSION ", but the running moed is %s%s; `moe shutdown` stops it, and the "
                      "next command starts the one that is installed",
                      version, speaks ? "" : " and speaks another protocol");
    return speaks ? 0 : STATUS_FAILED;
}

/* The socket picks the daemon, so MOE_HOME alone has no effect on one that is running. */
static void check_home(const struct rpc *rpc)
{
    const char *wanted = getenv("MOE_HOME"), *used = json_text(rpc->info, "home", "");
    struct stat ours, theirs;
    if (!wanted || !*wanted || stat(used, &theirs) < 0)
        return;
    if (stat(wanted, &ours) < 0 || ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino)
        console_error("the running moed keeps its models in %s, not in MOE_HOME; run `moe shutdown`, or set "
                      "MOE_SOCKET as well",
                      used);
}

int rpc_reconnect(struct rpc *rpc)
{
    if (rpc->fd >= 0 && !wait_for_fd(rpc->fd, POLLRDHUP, 0))
        return 0;
    if (rpc->info)
        console_note("The connection to moed was lost; connecting again.");
    int status;
    if ((status = handshake(rpc, moed_connect_or_start)) || (status = rpc_check_version(rpc))) {
        disconnect(rpc);
        return status;
    }
    check_home(rpc);
    return 0;
}

static struct rpc *unconnected(void)
{
    struct rpc *rpc = xcalloc(1, sizeof *rpc);
    *rpc = (struct rpc){ .fd = -1 };
    return rpc;
}

int rpc_open(struct rpc **ret)
{
    AUTO(rpc) *rpc = unconnected();
    int status = rpc_reconnect(rpc);
    if (!status)
        *ret = TAKE(rpc);
    return status;
}

int rpc_once(const char *method, struct json_object **ret)
{
    AUTO(rpc) *rpc = NULL;
    int status = rpc_open(&rpc);
    return status ? status : rpc_call(rpc, method, NULL, ret);
}

int rpc_open_existing(struct rpc **ret)
{
    AUTO(rpc) *rpc = unconnected();
    int status = handshake(rpc, moed_connect);
    if (!status)
        *ret = TAKE(rpc);
    return status;
}

int rpc_await_exit(struct rpc *rpc)
{
    /* The connection closes before the daemon's memory and locks are released, so watch the process where possible. Its
     * pid is of no use if it comes from another namespace. */
    struct ucred peer;
    bool known = getsockopt(rpc->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 &&
                 peer.pid == json_integer(rpc->info, "pid", 0);
    AUTO_CLOSE int process = known ? (int)syscall(SYS_pidfd_open, peer.pid, 0) : -1;
    while (!(process >= 0 ? wait_for_fd(process, POLLIN, -1) : wait_for_fd(rpc->fd, POLLRDHUP, -1)))
        if (interrupted())
            return STATUS_INTERRUPTED;
    return 0;
}
