#include "api/rpc/connection.h"

#include "api/caller.h"
#include "api/methods.h"
#include "base/log.h"
#include "proto/util/mem.h"

enum { MAX_CONNECTIONS = 1024, MAX_OPEN_CALLS = 1024, MAX_UNREAD_BYTES = 64 << 20, MAX_HELD_BYTES = 1 << 30 };

/* A message of up to SMALL_BYTES, such as `ps`, is never refused because of the memory that other requests hold. */
enum { SMALL_BYTES = 64 << 10, LARGE_BYTES = 16 << 20 };

struct rpc_connection {
    uv_pipe_t pipe;
    uv_shutdown_t shutdown;
    LIST_ENTRY(rpc_connection) link;
    struct rpc_connections *all;
    uint64_t number, tenant;
    struct wire_reader reader;
    LIST_HEAD(, rpc_call) calls; /* the calls that are owed an answer */
    int call_count;
    size_t unread;       /* the bytes of memory in writes that the client has not read */
    bool discards_input; /* it sent a message that could not be read */
};

struct rpc_call {
    struct call call;
    LIST_ENTRY(rpc_call) link;
    struct rpc_connection *connection; /* NULL once it has been answered, or the client has gone */
    uint32_t id;
    bool is_notification; /* it gets no answer */
    struct json_object *message;
    struct rpc_connections *all;
    size_t cost; /* the bytes of memory that the message takes */
};

struct write {
    uv_write_t request;
    size_t cost;
    char bytes[];
};

static void detach(struct rpc_connection *connection, struct rpc_call *rpc)
{
    LIST_REMOVE(rpc, link);
    rpc->connection = NULL;
    connection->call_count--;
}

static void on_closed(uv_handle_t *handle)
{
    struct rpc_connection *connection = CONTAINER_OF(handle, struct rpc_connection, pipe);
    for (struct rpc_call *rpc; (rpc = LIST_FIRST(&connection->calls));) {
        detach(connection, rpc);
        if (rpc->call.cancel)
            rpc->call.cancel(rpc->call.work);
    }
    LIST_REMOVE(connection, link);
    connection->all->count--;
    wire_reader_done(&connection->reader);
    free(connection);
}

static bool is_closing(struct rpc_connection *connection)
{
    return uv_is_closing((uv_handle_t *)&connection->pipe);
}

/* This is safe to call anywhere, since the connection's calls are cancelled later, from the loop. */
static void disconnect(struct rpc_connection *connection)
{
    if (!is_closing(connection))
        uv_close((uv_handle_t *)&connection->pipe, on_closed);
}

static void on_written(uv_write_t *request, int status)
{
    struct rpc_connection *connection = CONTAINER_OF(request->handle, struct rpc_connection, pipe);
    struct write *write = CONTAINER_OF(request, struct write, request);
    connection->unread -= write->cost;
    free(write);
    if (status < 0)
        disconnect(connection);
}

/* Consumes the message. */
static void send_message(struct rpc_connection *connection, msgpack_sbuffer *message)
{
    if (connection->unread > MAX_UNREAD_BYTES && !is_closing(connection)) {
        log_warning("dropping a client that has left %s unread", size_text(connection->unread).text);
        disconnect(connection);
    }
    struct write *write = xcalloc(1, sizeof *write + message->size);
    uv_buf_t bytes = uv_buf_init(memcpy(write->bytes, message->data, message->size), (unsigned)message->size);
    write->cost = sizeof *write + message->size;
    if (!is_closing(connection) &&
        uv_write(&write->request, (uv_stream_t *)&connection->pipe, &bytes, 1, on_written) == 0)
        connection->unread += write->cost;
    else
        free(write);
    msgpack_sbuffer_destroy(message);
}

static void send_error(struct rpc_connection *connection, uint32_t id, enum err_code code, const char *text)
{
    msgpack_sbuffer message = { 0 };
    wire_put_error(&message, id, err_code_name(code), text);
    send_message(connection, &message);
}

/* Sends the client an error now, and cancels the call. The method still ends the call in its own time. */
static void abandon(struct rpc_connection *connection, struct rpc_call *rpc, enum err_code code, const char *text)
{
    send_error(connection, rpc->id, code, text);
    detach(connection, rpc);
    if (rpc->call.cancel)
        rpc->call.cancel(rpc->call.work);
}

static void abandon_all(struct rpc_connection *connection, enum err_code code, const char *text)
{
    for (struct rpc_call *rpc; (rpc = LIST_FIRST(&connection->calls));)
        abandon(connection, rpc, code, text);
}

static void send_delta(struct call *call, struct json_object *delta)
{
    struct rpc_call *rpc = CONTAINER_OF(call, struct rpc_call, call);
    if (!rpc->connection)
        return;
    msgpack_sbuffer message = { 0 };
    wire_put_delta(&message, rpc->id, delta);
    send_message(rpc->connection, &message);
}

static void end_call(struct call *call, struct json_object *result, const struct err *err)
{
    struct rpc_call *rpc = CONTAINER_OF(call, struct rpc_call, call);
    if (rpc->connection && !rpc->is_notification && err) {
        send_error(rpc->connection, rpc->id, err->code, err->msg);
    } else if (rpc->connection && !rpc->is_notification) {
        msgpack_sbuffer message = { 0 };
        wire_put_result(&message, rpc->id, result);
        send_message(rpc->connection, &message);
    }
    if (rpc->connection)
        detach(rpc->connection, rpc);
    rpc->all->held -= rpc->cost;
    json_object_put(rpc->message);
    if (rpc->cost > LARGE_BYTES) /* the allocator would keep its many small blocks */
        mem_trim();
    free(rpc);
}

/* A call that cannot be stopped is left to give its true answer. */
static void cancel_call(struct call *cancel_request, uint32_t id)
{
    struct rpc_connection *connection = CONTAINER_OF(cancel_request, struct rpc_call, call)->connection;
    struct rpc_call *rpc;
    LIST_FOREACH (rpc, &connection->calls, link) {
        if (rpc->id == id && rpc->call.cancel) {
            abandon(connection, rpc, ERR_CANCELLED, "the request was cancelled");
            return;
        }
    }
}

static const struct call_transport transport = { send_delta, end_call, cancel_call };

/* `params` is [] or [options], where Lua spells an empty map as []. */
static const char *read_params(struct json_object *method, struct json_object *params, struct json_object **ret)
{
    struct json_object *first = json_item(params, 0);
    *ret = json_is_object(first) ? first : NULL;
    bool empty = !first || (json_is_array(first) && json_length(first) == 0);
    if (!json_is_string(method))
        return "the method must be a string";
    if (!json_is_array(params) || json_length(params) > 1 || !(*ret || empty))
        return "params must be [] or [options], with the options in one map";
    return NULL;
}

/* Fails every open call, and from then on only waits for the client to leave. */
static void fail_connection(struct rpc_connection *connection, uint32_t id, const char *problem)
{
    send_error(connection, id, ERR_INVALID_REQUEST, problem);
    abandon_all(connection, ERR_CANCELLED, "the connection sent a message that could not be read");
    connection->discards_input = true;
    wire_reader_done(&connection->reader);
    uv_shutdown(&connection->shutdown, (uv_stream_t *)&connection->pipe, NULL);
}

static const char *overload_reason(const struct rpc_connection *connection)
{
    if (connection->call_count >= MAX_OPEN_CALLS)
        return "this connection has 1024 open requests, which is the limit";
    if (connection->reader.cost > SMALL_BYTES && connection->all->held > MAX_HELD_BYTES)
        return "open requests hold 1 GiB, which is the limit; try again later";
    return NULL;
}

/* Takes ownership of the message if it starts a call. */
static void handle(struct rpc_connection *connection, struct json_object **owned, const char *problem)
{
    struct json_object *message = *owned;
    int64_t type = json_as_integer(json_item(message, 0), -1), id = json_as_integer(json_item(message, 1), -1);
    bool is_notification = type == WIRE_NOTIFICATION;
    struct json_object *method = json_item(message, is_notification ? 1 : 2), *options;
    if (type == WIRE_RESPONSE || (is_notification && !str_is(json_str(method), "cancel")))
        return;
    if (!is_notification && (type != WIRE_REQUEST || id < 0 || id > UINT32_MAX)) {
        fail_connection(connection, 0, "a request is [0, msgid, method, params], with a msgid of 32 bits");
        return;
    }

    const char *malformed = read_params(method, json_item(message, is_notification ? 2 : 3), &options);
    if (problem || malformed) {
        if (!is_notification)
            send_error(connection, (uint32_t)id, ERR_INVALID_REQUEST, problem ? problem : malformed);
        return;
    }
    if (overload_reason(connection) && !str_is(json_str(method), "cancel")) {
        send_error(connection, (uint32_t)id, ERR_BUSY, overload_reason(connection));
        return;
    }
    struct rpc_call *rpc = xcalloc(1, sizeof *rpc);
    rpc->call = (struct call){ connection->all->services,
                               { options },
                               .client = connection->number,
                               .tenant = connection->tenant,
                               .transport = &transport };
    rpc->connection = connection;
    rpc->id = (uint32_t)id;
    rpc->is_notification = is_notification;
    rpc->message = TAKE(*owned);
    rpc->all = connection->all;
    rpc->all->held += rpc->cost = connection->reader.cost;
    LIST_INSERT_HEAD(&connection->calls, rpc, link);
    connection->call_count++;
    methods_dispatch(&rpc->call, json_str(method));
}

static void alloc_read_buffer(UNUSED uv_handle_t *handle, UNUSED size_t suggested, uv_buf_t *buffer)
{
    static char bytes[64 << 10]; /* each read is copied out before the next */
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_flushed(uv_shutdown_t *request, UNUSED int status)
{
    disconnect(CONTAINER_OF(request, struct rpc_connection, shutdown));
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct rpc_connection *connection = CONTAINER_OF(stream, struct rpc_connection, pipe);
    if (size < 0) {
        abandon_all(connection, ERR_CANCELLED, "the client closed its half of the connection");
        if (size != UV_EOF || connection->discards_input || uv_shutdown(&connection->shutdown, stream, on_flushed) < 0)
            disconnect(connection);
        return;
    }
    if (!connection->discards_input)
        wire_feed(&connection->reader, buffer->base, (size_t)size);
    while (!connection->discards_input && !is_closing(connection)) {
        AUTO(json_object) *message = NULL;
        const char *problem;
        int status = wire_next(&connection->reader, &message, &problem);
        if (status == 0)
            break;
        if (status < 0)
            fail_connection(connection, wire_failed_id(&connection->reader), problem);
        else
            handle(connection, &message, problem);
    }
}

void rpc_connections_add(struct rpc_connections *connections, int fd)
{
    /* The socket's mode already keeps other users out, but only on the file systems that honour it. */
    struct caller caller = caller_of_unix_socket(fd);
    if (!caller.is_owner && !(connections->open_to_all && caller.is_local)) {
        close(fd);
        return;
    }
    struct rpc_connection *connection = xcalloc(1, sizeof *connection);
    connection->all = connections;
    connection->number = ++connections->accepted;
    connection->tenant = caller.tenant;
    uv_pipe_init(connections->services->loop, &connection->pipe, 0);
    uv_pipe_open(&connection->pipe, fd);
    LIST_INSERT_HEAD(&connections->each, connection, link);
    if (++connections->count == MAX_CONNECTIONS + 1)
        log_warning("turning clients away: %d are connected, which is the limit", MAX_CONNECTIONS);
    if (connections->count > MAX_CONNECTIONS ||
        uv_read_start((uv_stream_t *)&connection->pipe, alloc_read_buffer, on_read) < 0)
        disconnect(connection);
}

void rpc_connections_close(struct rpc_connections *connections, const char *reason)
{
    struct rpc_connection *connection;
    LIST_FOREACH (connection, &connections->each, link) {
        abandon_all(connection, ERR_INTERRUPTED, reason);
        disconnect(connection);
    }
}
