#include "api/http/exchange.h"

#include "api/http/body.h"
#include "base/log.h"
#include "base/mem.h"

enum { PULSE_MS = 2000, BLOCK_BYTES = 16 << 10, MAX_UNREAD_BYTES = 64 << 20 };

/* A small request is never turned away for what others hold. */
enum { SMALL_BYTES = 64 << 10, LARGE_BYTES = 16 << 20, MAX_BYTES = 256 << 20, MAX_HELD_BYTES = 1 << 30 };

struct exchange *exchange_new(struct site *site, struct MHD_Connection *connection, struct peer *peer)
{
    struct exchange *exchange = xcalloc(1, sizeof *exchange);
    *exchange = (struct exchange){
        site, { site->services, peer->number, peer->caller.tenant }, .connection = connection, .peer = peer
    };
    LIST_INSERT_HEAD(&site->exchanges, exchange, link);
    uv_timer_init(site->services->loop, &exchange->pulse);
    return exchange;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

static void suspend(struct exchange *exchange)
{
    exchange->suspended = true;
    MHD_suspend_connection(exchange->connection);
}

static void resume(struct exchange *exchange)
{
    if (!exchange->suspended)
        return;
    exchange->suspended = false;
    MHD_resume_connection(exchange->connection);
    uv_async_send(&exchange->site->wake);
}

static void stop_work(struct exchange *exchange)
{
    exchange->over = true;
    errands_abandon(&exchange->errands);
    uv_timer_stop(&exchange->pulse);
    if (exchange->watched)
        uv_poll_stop(&exchange->watch);
}

static void finish(struct exchange *exchange)
{
    stop_work(exchange);
    resume(exchange);
}

static void drop(struct exchange *exchange)
{
    exchange->dropped = true;
    peer_hang_up(exchange->peer);
    finish(exchange);
}

void exchange_reply(struct exchange *exchange, unsigned status, const char *type, struct buf *text)
{
    if (exchange->over) {
        buf_done(text);
        return;
    }
    buf_done(&exchange->outbox);
    exchange->outbox = *text;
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
    if (exchange->streaming) {
        exchange_send_event(exchange, body);
        exchange_end_stream(exchange, NULL);
    } else {
        exchange_reply_json(exchange, status, body);
    }
}

void exchange_refuse(struct exchange *exchange, struct refusal refusal)
{
    send_error(exchange, refusal.status, refusal_body(refusal));
}

void exchange_fail(struct exchange *exchange, const struct err *err)
{
    unsigned status;
    struct json_object *body = refusal_of_err(err, exchange->model, &status);
    send_error(exchange, status, body);
}

static void on_pulse(uv_timer_t *timer);

static void flush(struct exchange *exchange)
{
    if (exchange->outbox.size - exchange->sent > MAX_UNREAD_BYTES) {
        log_warning("dropping a client that has left %s unread", size_text(MAX_UNREAD_BYTES).text);
        drop(exchange);
        return;
    }
    if (!exchange->may_stream)
        return;
    uv_timer_start(&exchange->pulse, on_pulse, PULSE_MS, 0);
    if (exchange->outbox.size == 0)
        return;
    exchange->streaming = true;
    exchange->status = 200;
    exchange->type = "text/event-stream; charset=utf-8";
    resume(exchange);
}

/* Clients and proxies give up on a stream that is silent for long. */
static void on_pulse(uv_timer_t *timer)
{
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, pulse);
    buf_add(&exchange->outbox, str_of(": keep-alive\n\n"));
    flush(exchange);
}

void exchange_allow_stream(struct exchange *exchange)
{
    if (exchange->over || exchange->may_stream)
        return;
    exchange->may_stream = true;
    flush(exchange);
}

void exchange_send_event(struct exchange *exchange, struct json_object *value)
{
    if (!exchange->over) {
        buf_add(&exchange->outbox, str_of("data: "));
        body_write(&exchange->outbox, value);
        buf_add(&exchange->outbox, str_of("\n\n"));
        flush(exchange);
    }
    json_object_put(value);
}

void exchange_end_stream(struct exchange *exchange, const char *last_data)
{
    if (exchange->over)
        return;
    if (last_data)
        buf_format(&exchange->outbox, "data: %s\n\n", last_data);
    exchange_allow_stream(exchange);
    finish(exchange);
}

bool exchange_hold(struct exchange *exchange, size_t bytes)
{
    size_t others = exchange->site->held - exchange->held;
    if (bytes > MAX_BYTES) {
        exchange_refuse(exchange, (struct refusal){ 413, "request_too_large",
                                                    "With a copy for each choice, the request would take over 256 MiB, "
                                                    "which is the limit; ask for fewer at a time" });
    } else if (bytes > SMALL_BYTES && others > MAX_HELD_BYTES) {
        exchange_fail(exchange,
                      &(struct err){ ERR_BUSY, "open requests hold 1 GiB, which is the limit; try again later" });
    } else {
        exchange->site->held = others + (exchange->held = bytes);
    }
    return !exchange->over;
}

static ssize_t read_outbox(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct exchange *exchange = context;
    struct buf *outbox = &exchange->outbox;
    size_t size = MIN(outbox->size - exchange->sent, room);
    if (exchange->dropped)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0 && exchange->over)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        suspend(exchange);
        return 0;
    }
    memcpy(out, outbox->at + exchange->sent, size);
    exchange->sent += size;
    if (exchange->sent >= outbox->size / 2) {
        outbox->size -= exchange->sent;
        memmove(outbox->at, outbox->at + exchange->sent, outbox->size + 1);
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

static void on_disconnect(uv_poll_t *watch, int status, int events)
{
    (void)status, (void)events;
    drop(CONTAINER_OF(watch, struct exchange, watch));
}

/* libmicrohttpd does not look at a connection while it is suspended. */
static void watch_client(struct exchange *exchange)
{
    exchange->watched = uv_poll_init(exchange->site->services->loop, &exchange->watch, exchange->peer->fd) == 0;
    if (exchange->watched)
        uv_poll_start(&exchange->watch, UV_DISCONNECT, on_disconnect);
}

enum MHD_Result exchange_respond(struct exchange *exchange)
{
    if (exchange->dropped)
        return MHD_NO;
    if (!exchange->over && !exchange->watched)
        watch_client(exchange);
    if (!exchange->status) {
        suspend(exchange);
        return MHD_YES;
    }
    struct MHD_Response *response =
        exchange->streaming
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_outbox, exchange, NULL)
            : MHD_create_response_from_buffer(exchange->outbox.size, exchange->outbox.at, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(exchange, response);
    exchange->site->responses[exchange->status]++;
    enum MHD_Result queued = MHD_queue_response(exchange->connection, exchange->status, response);
    MHD_destroy_response(response);
    return queued;
}

static void on_pulse_closed(uv_handle_t *handle)
{
    AUTO_FREE struct exchange *exchange = CONTAINER_OF(handle, struct exchange, pulse);
    if (exchange->state)
        exchange->free_state(exchange->state);
    buf_done(&exchange->body);
    buf_done(&exchange->outbox);
    free(exchange->model);
    if (exchange->held > LARGE_BYTES) /* the allocator would keep its many small blocks */
        mem_trim();
}

static void on_watch_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct exchange, watch)->pulse, on_pulse_closed);
}

void exchange_free(struct exchange *exchange)
{
    stop_work(exchange);
    LIST_REMOVE(exchange, link);
    exchange->site->held -= exchange->held;
    if (exchange->watched)
        uv_close((uv_handle_t *)&exchange->watch, on_watch_closed);
    else
        uv_close((uv_handle_t *)&exchange->pulse, on_pulse_closed);
}
