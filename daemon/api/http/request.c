#include "api/http/request.h"

#include "api/http/auth.h"
#include "api/http/body.h"
#include "api/http/routes.h"
#include "base/log.h"
#include "base/mem.h"

static const struct refusal TOO_LARGE = {
    413, "request_too_large",
    "The body is over the limit of 64 MiB, which holds 48 MiB of files; send fewer or smaller ones, or links to them"
};

/* A larger body would hold up the loop for more than a few milliseconds. */
enum { QUICK_BYTES = 1 << 20 };

/* A body on its way to its route. */
struct reading {
    uv_work_t work;
    struct exchange *exchange; /* NULL once that has gone */
    const struct route *route;
    struct buf text;
    struct query query;
    struct err fault;
};

static bool is_refused(struct exchange *exchange, struct refusal refusal)
{
    if (refusal.status)
        exchange_refuse(exchange, refusal);
    return refusal.status != 0;
}

static struct refusal check_room(const struct exchange *exchange)
{
    if (exchange->site->stopping)
        return (struct refusal){ 503, "interrupted", "moed is shutting down" };
    if (exchange->peer->surplus)
        return (struct refusal){ 429, "rate_limit_exceeded", "512 clients are connected, which is the limit" };
    return strtoull(exchange_header(exchange, "Content-Length") ?: "", NULL, 10) > BODY_MAX_BYTES
               ? TOO_LARGE
               : (struct refusal){ 0 };
}

static bool takes_method(const struct route *route, const char *method)
{
    return route->method == ROUTE_POST ? strcmp(method, "POST") == 0
                                       : strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

/* A browser hides the refusal from its page, and the user may not know what an extension or an app sends. Any page can
 * ask again and again, so only the first few are told of. */
static void log_refused_origin(struct site *site, const char *origin, struct refusal refusal)
{
    enum { MOST_LOGGED = 20 };
    if (origin && refusal.status && site->origins_logged < MOST_LOGGED) {
        site->origins_logged++;
        log_warning("refused an HTTP request with the Origin %.200s: %s", origin, refusal.message);
    }
}

void intake_headers(struct exchange *exchange, const char *method, const char *path)
{
    const struct http_config *config = exchange->site->config;
    struct credentials given = {
        .host = exchange_header(exchange, "Host"),
        .origin = exchange_header(exchange, "Origin"),
        .fetch_site = exchange_header(exchange, "Sec-Fetch-Site"),
        .content_type = exchange_header(exchange, "Content-Type"),
        .authorization = exchange_header(exchange, "Authorization"),
        .from_owner = exchange->peer->caller.is_owner,
    };
    struct refusal of_source = guard_check_source(config, &given);
    log_refused_origin(exchange->site, given.origin, of_source);
    if (is_refused(exchange, of_source))
        return;
    exchange->cross_origin = given.origin != NULL;

    const char *rest;
    const struct route *route = routes_find(path, &rest);
    bool preflight = strcmp(method, "OPTIONS") == 0; /* a browser sends it without the key */
    if (route)
        exchange->allow = route->method == ROUTE_POST ? "POST" : "GET, HEAD";
    if (!route || !(preflight || takes_method(route, method))) {
        AUTO_FREE char *message = xformat("Invalid URL (%.20s %.200s)", method, path);
        exchange_refuse(exchange, (struct refusal){ route ? 405 : 404, NULL, message });
    } else if (preflight) {
        exchange_reply(exchange, 204, NULL, &(struct buf){ 0 });
    } else if (route->keyless || !is_refused(exchange, guard_check_key(config, &given))) {
        is_refused(exchange, check_room(exchange));
    }
}

void intake_body(struct exchange *exchange, struct str more)
{
    size_t size = exchange->body.size + more.size;
    if (!exchange->over && size > BODY_MAX_BYTES)
        exchange_refuse(exchange, TOO_LARGE);
    if (!exchange->over && exchange_hold(exchange, size))
        buf_add(&exchange->body, more);
}

static void read_body(uv_work_t *work)
{
    struct reading *reading = CONTAINER_OF(work, struct reading, work);
    struct query *query = &reading->query;
    struct err err;
    if (reading->route->method == ROUTE_POST &&
        body_read(buf_str(&reading->text), &query->body, &query->cost, &err) < 0)
        reading->fault = err;
}

static void serve(uv_work_t *work, __attribute__((unused)) int status)
{
    AUTO_FREE struct reading *reading = CONTAINER_OF(work, struct reading, work);
    struct exchange *exchange = reading->exchange;
    struct query *query = &reading->query;
    buf_done(&reading->text);
    if (exchange)
        exchange->state = NULL;
    if (exchange && !exchange->over &&
        (reading->fault.code ||
         (exchange_hold(exchange, query->cost) && reading->route->serve(exchange, query, &reading->fault) < 0)))
        exchange_fail(exchange, &reading->fault);
    json_object_put(query->body);
}

static void abandon(void *state)
{
    struct reading *reading = state;
    reading->exchange = NULL;
    uv_cancel((uv_req_t *)&reading->work);
}

void intake_end(struct exchange *exchange, const char *path)
{
    if (exchange->over)
        return;
    struct reading *reading = xcalloc(1, sizeof *reading);
    *reading = (struct reading){ .exchange = exchange, .text = exchange->body };
    exchange->body = (struct buf){ 0 };
    reading->route = routes_find(path, &reading->query.rest);
    if (reading->route->method == ROUTE_POST && reading->text.size > QUICK_BYTES) {
        exchange->state = reading;
        exchange->free_state = abandon;
        uv_queue_work(exchange->site->services->loop, &reading->work, read_body, serve);
    } else {
        read_body(&reading->work);
        serve(&reading->work, 0);
    }
}
