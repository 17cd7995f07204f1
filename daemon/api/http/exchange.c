#include "api/http/exchange.h"

#include "api/http/body.h"
#include "base/log.h"
#include "proto/util/mem.h"

enum { KEEP_ALIVE_MS = 2000, BLOCK_BYTES = 16 << 10, MAX_UNREAD_BYTES = 64 << 20 };

/* A request of up to SMALL_BYTES is never refused because of the memory that other requests hold. */
enum { SMALL_BYTES = 64 << 10, LARGE_BYTES = 16 << 20, MAX_BYTES = 256 << 20, MAX_HELD_BYTES = 1 << 30 };

struct exchange *exchange_new(struct http_server *server, const struct http_api *api, struct MHD_Connection *mhd,
                              struct http_connection *connection)
{
    struct exchange *exchange = xcalloc(1, sizeof *exchange);
    *exchange = (struct exchange){
        .server = server,
        .api = api,
        .local_calls = { .services = server->services,
                         .client = connection->number,
                         .tenant = connection->caller.tenant },
        .mhd = mhd,
        .connection = connection,
    };
    LIST_INSERT_HEAD(&server->exchanges, exchange, link);
    uv_timer_init(server->services->loop, &exchange->keep_alive);
    return exchange;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->mhd, MHD_HEADER_KIND, name);
}

const char *exchange_query(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->mhd, MHD_GET_ARGUMENT_KIND, name);
}

static void free_json(void *value)
{
    json_object_put(value);
}

void exchange_keep_json(struct exchange *exchange, struct json_object *value)
{
    exchange->state = json_object_get(value);
    exchange->free_state = free_json;
}

static void suspend(struct exchange *exchange)
{
    exchange->suspended = true;
    MHD_suspend_connection(exchange->mhd);
}

static void resume(struct exchange *exchange)
{
    if (!exchange->suspended)
        return;
    exchange->suspended = false;
    MHD_resume_connection(exchange->mhd);
    uv_async_send(&exchange->server->wake);
}

static void stop_work(struct exchange *exchange)
{
    exchange->finished = true;
    local_calls_abandon(&exchange->local_calls);
    uv_timer_stop(&exchange->keep_alive);
    if (exchange->polls_disconnect)
        uv_poll_stop(&exchange->disconnect_poll);
}

static void finish(struct exchange *exchange)
{
    stop_work(exchange);
    resume(exchange);
}

static void drop(struct exchange *exchange)
{
    exchange->dropped = true;
    http_connection_shut_down(exchange->connection);
    finish(exchange);
}

void exchange_reply(struct exchange *exchange, unsigned status, const char *type, struct buf *text)
{
    if (exchange->finished) {
        buf_done(text);
        return;
    }
    buf_done(&exchange->output);
    exchange->output = *text;
    *text = (struct buf){ 0 };
    exchange->status = status;
    exchange->type = type;
    finish(exchange);
}

void exchange_reply_json(struct exchange *exchange, unsigned status, struct json_object *value)
{
    struct buf text = { 0 };
    body_write(&text, value);
    json_object_put(value);
    exchange_reply(exchange, status, "application/json", &text);
}

static void send_error(struct exchange *exchange, unsigned status, struct json_object *body)
{
    if (!exchange->streaming) {
        exchange_reply_json(exchange, status, body);
        return;
    }
    if (exchange->send_failure)
        exchange->send_failure(exchange->state, body);
    else
        exchange_send_event(exchange, body);
    exchange_end_stream(exchange, NULL);
}

void exchange_refuse(struct exchange *exchange, struct http_error error)
{
    send_error(exchange, error.status, exchange->api->encode_error(error));
}

void exchange_fail(struct exchange *exchange, const struct err *err)
{
    unsigned status;
    struct json_object *body = exchange->api->encode_failure(err, exchange->model, &status);
    send_error(exchange, status, body);
}

static void on_keep_alive(uv_timer_t *timer);

static void flush(struct exchange *exchange)
{
    if (exchange->output.size - exchange->sent > MAX_UNREAD_BYTES) {
        log_warning("dropping a client that has left %s unread", size_text(MAX_UNREAD_BYTES).text);
        drop(exchange);
        return;
    }
    if (!exchange->may_stream)
        return;
    uv_timer_start(&exchange->keep_alive, on_keep_alive, KEEP_ALIVE_MS, 0);
    if (exchange->output.size == 0)
        return;
    exchange->streaming = true;
    exchange->status = 200;
    exchange->type = exchange->api->ndjson ? "application/x-ndjson" : "text/event-stream; charset=utf-8";
    resume(exchange);
}

/* Clients and proxies give up on a stream that is silent for long. */
static void on_keep_alive(uv_timer_t *timer)
{
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, keep_alive);
    if (exchange->send_heartbeat) {
        exchange->send_heartbeat(exchange->state);
        return;
    }
    buf_add(&exchange->output, str_of(": keep-alive\n\n"));
    flush(exchange);
}

void exchange_allow_stream(struct exchange *exchange)
{
    if (exchange->finished || exchange->may_stream)
        return;
    exchange->may_stream = true;
    flush(exchange);
}

void exchange_send_event(struct exchange *exchange, struct json_object *value)
{
    if (!exchange->finished) {
        if (exchange->api->event_name_key)
            buf_format(&exchange->output, "event: %s\n", json_text(value, exchange->api->event_name_key, "message"));
        buf_add(&exchange->output, str_of(exchange->api->ndjson ? "" : "data: "));
        body_write(&exchange->output, value);
        buf_add(&exchange->output, str_of(exchange->api->ndjson ? "\n" : "\n\n"));
        flush(exchange);
    }
    json_object_put(value);
}

void exchange_end_stream(struct exchange *exchange, const char *last_data)
{
    if (exchange->finished)
        return;
    if (last_data)
        buf_format(&exchange->output, "data: %s\n\n", last_data);
    exchange_allow_stream(exchange);
    finish(exchange);
}

bool exchange_hold(struct exchange *exchange, size_t bytes)
{
    size_t others = exchange->server->held - exchange->held;
    if (bytes > MAX_BYTES) {
        exchange_refuse(exchange,
                        (struct http_error){ 413, "request_too_large",
                                             "With a copy for each choice, the request would take over 256 MiB, "
                                             "which is the limit; ask for fewer at a time" });
    } else if (bytes > SMALL_BYTES && others > MAX_HELD_BYTES) {
        exchange_fail(exchange,
                      &(struct err){ ERR_BUSY, "open requests hold 1 GiB, which is the limit; try again later" });
    } else {
        exchange->server->held = others + (exchange->held = bytes);
    }
    return !exchange->finished;
}

static ssize_t read_output(void *context, UNUSED uint64_t position, char *out, size_t room)
{
    struct exchange *exchange = context;
    struct buf *output = &exchange->output;
    size_t size = MIN(output->size - exchange->sent, room);
    if (exchange->dropped)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0 && exchange->finished)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        suspend(exchange);
        return 0;
    }
    memcpy(out, output->at + exchange->sent, size);
    exchange->sent += size;
    if (exchange->sent >= output->size / 2) {
        output->size -= exchange->sent;
        memmove(output->at, output->at + exchange->sent, output->size + 1);
        exchange->sent = 0;
    }
    return (ssize_t)size;
}

static void add_header(struct MHD_Response *response, const char *name, const char *value)
{
    if (value)
        MHD_add_response_header(response, name, value);
}

static void add_headers(const struct exchange *exchange, struct MHD_Response *response)
{
    add_header(response, "Content-Type", exchange->type);
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "X-Accel-Buffering", exchange->streaming ? "no" : NULL); /* for nginx */
    add_header(response, "WWW-Authenticate", exchange->status == 401 ? "Bearer" : NULL);
    add_header(response, "Allow", exchange->status == 405 || exchange->status == 204 ? exchange->allow : NULL);
    if (!exchange->cross_origin)
        return;
    add_header(response, "Access-Control-Allow-Origin", exchange_header(exchange, "Origin"));
    if (exchange->status != 204)
        return;
    add_header(response, "Access-Control-Allow-Methods", exchange->allow);
    add_header(response, "Access-Control-Allow-Headers", exchange_header(exchange, "Access-Control-Request-Headers"));
    add_header(response, "Access-Control-Allow-Private-Network", "true");
    add_header(response, "Access-Control-Max-Age", "600");
}

static void on_disconnect(uv_poll_t *disconnect_poll, UNUSED int status, UNUSED int events)
{
    drop(CONTAINER_OF(disconnect_poll, struct exchange, disconnect_poll));
}

/* libmicrohttpd does not look at a connection while it is suspended. */
static void poll_disconnect(struct exchange *exchange)
{
    exchange->polls_disconnect =
        uv_poll_init(exchange->server->services->loop, &exchange->disconnect_poll, exchange->connection->fd) == 0;
    if (exchange->polls_disconnect)
        uv_poll_start(&exchange->disconnect_poll, UV_DISCONNECT, on_disconnect);
}

enum MHD_Result exchange_respond(struct exchange *exchange)
{
    if (exchange->dropped)
        return MHD_NO;
    if (!exchange->finished && !exchange->polls_disconnect)
        poll_disconnect(exchange);
    if (!exchange->status) {
        suspend(exchange);
        return MHD_YES;
    }
    struct MHD_Response *response =
        exchange->streaming
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_output, exchange, NULL)
            : MHD_create_response_from_buffer(exchange->output.size, exchange->output.at, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(exchange, response);
    exchange->server->responses[exchange->status]++;
    enum MHD_Result queued = MHD_queue_response(exchange->mhd, exchange->status, response);
    MHD_destroy_response(response);
    return queued;
}

static void on_keep_alive_closed(uv_handle_t *handle)
{
    AUTO_FREE struct exchange *exchange = CONTAINER_OF(handle, struct exchange, keep_alive);
    if (exchange->state)
        exchange->free_state(exchange->state);
    buf_done(&exchange->body);
    buf_done(&exchange->output);
    free(exchange->model);
    if (exchange->held > LARGE_BYTES) /* the allocator would keep its many small blocks */
        mem_trim();
}

static void on_watch_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct exchange, disconnect_poll)->keep_alive, on_keep_alive_closed);
}

void exchange_free(struct exchange *exchange)
{
    stop_work(exchange);
    LIST_REMOVE(exchange, link);
    exchange->server->held -= exchange->held;
    if (exchange->polls_disconnect)
        uv_close((uv_handle_t *)&exchange->disconnect_poll, on_watch_closed);
    else
        uv_close((uv_handle_t *)&exchange->keep_alive, on_keep_alive_closed);
}
