/* request.c: receives a request, checks who sent it and its size, and passes it to its route. */
#include "api/http/route.h"

#include "api/http/auth.h"
#include "api/http/body.h"
#include "base/log.h"
#include "proto/util/mem.h"

static const struct http_error TOO_LARGE = {
    413, "request_too_large",
    "The body is over the limit of 64 MiB, which holds 48 MiB of files; send fewer or smaller ones, or links to them"
};

/* A larger body is parsed on a worker, since it would hold up the loop for more than a few milliseconds. */
enum { MAX_INLINE_BYTES = 1 << 20 };

/* A body that is being parsed for its route. */
struct pending_body {
    uv_work_t work;
    struct exchange *exchange; /* NULL once the exchange has been freed */
    const struct route *route;
    struct buf text;
    struct route_request request;
    struct err fault;
};

static bool is_refused(struct exchange *exchange, struct http_error error)
{
    if (error.status)
        exchange_refuse(exchange, error);
    return error.status != 0;
}

static struct http_error check_limits(const struct exchange *exchange)
{
    if (exchange->server->stopping)
        return (struct http_error){ 503, "interrupted", "moed is shutting down" };
    if (exchange->connection->over_limit)
        return (struct http_error){ 429, "rate_limit_exceeded", "512 clients are connected, which is the limit" };
    return strtoull(exchange_header(exchange, "Content-Length") ?: "", NULL, 10) > BODY_MAX_BYTES
               ? TOO_LARGE
               : (struct http_error){ 0 };
}

static bool takes_body(const struct route *route)
{
    return !text_equal(route->method, "GET");
}

static bool takes_method(const struct route *route, const char *method)
{
    return text_equal(route->method, text_equal(method, "HEAD") ? "GET" : method);
}

/* A browser hides the error from its page, and the user may not know what Origin an extension or an app sends. Any page
 * can ask again and again, so only the first few are logged. */
static void log_refused_origin(struct http_server *server, const char *origin, struct http_error error)
{
    enum { MAX_LOGGED = 20 };
    if (origin && error.status && server->origins_logged < MAX_LOGGED) {
        server->origins_logged++;
        log_warning("refused an HTTP request with the Origin %.200s: %s", origin, error.message);
    }
}

void http_receive_headers(struct exchange *exchange, const struct route *route, const char *method, const char *path)
{
    const struct http_config *config = exchange->server->config;
    struct auth_headers given = {
        .host = exchange_header(exchange, "Host"),
        .origin = exchange_header(exchange, "Origin"),
        .fetch_site = exchange_header(exchange, "Sec-Fetch-Site"),
        .content_type = exchange_header(exchange, "Content-Type"),
        .authorization = exchange_header(exchange, "Authorization"),
        .key = exchange->api->key_header ? exchange_header(exchange, exchange->api->key_header) : NULL,
        .from_owner = exchange->connection->caller.is_owner,
    };
    struct http_error source_error = auth_check_source(config, &given);
    log_refused_origin(exchange->server, given.origin, source_error);
    if (is_refused(exchange, source_error))
        return;
    exchange->cross_origin = given.origin != NULL;

    bool preflight = strcmp(method, "OPTIONS") == 0; /* a browser sends it without the key */
    if (route)
        exchange->allow = takes_body(route) ? route->method : "GET, HEAD";
    if (!route || !(preflight || takes_method(route, method))) {
        AUTO_FREE char *message = xformat("Invalid URL (%.20s %.200s): %s%s", method, path, route ? "it takes " : "",
                                          route ? exchange->allow : routes_advice(path));
        exchange_refuse(exchange, (struct http_error){ route ? 405 : 404, NULL, message });
    } else if (preflight) {
        exchange_reply(exchange, 204, NULL, &(struct buf){ 0 });
    } else if (route->keyless || !is_refused(exchange, auth_check_key(config, &given))) {
        is_refused(exchange, check_limits(exchange));
    }
}

void http_receive_body(struct exchange *exchange, struct str more)
{
    size_t size = exchange->body.size + more.size;
    if (!exchange->finished && size > BODY_MAX_BYTES)
        exchange_refuse(exchange, TOO_LARGE);
    if (!exchange->finished && exchange_hold(exchange, size))
        buf_add(&exchange->body, more);
}

static void read_body(uv_work_t *work)
{
    struct pending_body *pending = CONTAINER_OF(work, struct pending_body, work);
    struct route_request *request = &pending->request;
    struct err err;
    if (takes_body(pending->route) && body_read(buf_str(&pending->text), &request->body, &request->cost, &err) < 0)
        pending->fault = err;
}

static void serve(uv_work_t *work, UNUSED int status)
{
    AUTO_FREE struct pending_body *pending = CONTAINER_OF(work, struct pending_body, work);
    struct exchange *exchange = pending->exchange;
    struct route_request *request = &pending->request;
    buf_done(&pending->text);
    if (exchange)
        exchange->state = NULL;
    if (exchange && !exchange->finished &&
        (pending->fault.code ||
         (exchange_hold(exchange, request->cost) && pending->route->serve(exchange, request, &pending->fault) < 0)))
        exchange_fail(exchange, &pending->fault);
    json_object_put(request->body);
}

static void abandon(void *state)
{
    struct pending_body *pending = state;
    pending->exchange = NULL;
    uv_cancel((uv_req_t *)&pending->work);
}

void http_receive_end(struct exchange *exchange, const char *path)
{
    if (exchange->finished)
        return;
    struct pending_body *pending = xcalloc(1, sizeof *pending);
    *pending = (struct pending_body){ .exchange = exchange, .text = exchange->body };
    exchange->body = (struct buf){ 0 };
    pending->route = routes_find(path, &pending->request.rest);
    if (takes_body(pending->route) && pending->text.size > MAX_INLINE_BYTES) {
        exchange->state = pending;
        exchange->free_state = abandon;
        uv_queue_work(exchange->server->services->loop, &pending->work, read_body, serve);
    } else {
        read_body(&pending->work);
        serve(&pending->work, 0);
    }
}
