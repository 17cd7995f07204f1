#include "api/http/intake.h"

#include "api/http/body.h"
#include "api/http/guard.h"
#include "api/http/routes.h"
#include "base/mem.h"

static const struct refusal TOO_LARGE = { 413, "request_too_large", "The body is over the limit of 32 MiB" };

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

void intake_headers(struct exchange *exchange, const char *method, const char *path)
{
    const struct http_config *config = exchange->site->config;
    struct credentials given = {
        .host = exchange_header(exchange, "Host"),
        .origin = exchange_header(exchange, "Origin"),
        .fetch_site = exchange_header(exchange, "Sec-Fetch-Site"),
        .content_type = exchange_header(exchange, "Content-Type"),
        .authorization = exchange_header(exchange, "Authorization"),
    };
    if (is_refused(exchange, guard_check_source(config, &given)))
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

void intake_end(struct exchange *exchange, const char *path)
{
    AUTO_BUF struct buf text = exchange->body;
    exchange->body = (struct buf){ 0 };
    if (exchange->over)
        return;
    struct query query = { 0 };
    const struct route *route = routes_find(path, &query.rest);
    struct err err;
    if ((route->method == ROUTE_POST && body_read(buf_str(&text), &query.body, &query.cost, &err) < 0) ||
        (exchange_hold(exchange, query.cost) && route->serve(exchange, &query, &err) < 0))
        exchange_fail(exchange, &err);
    json_object_put(query.body);
}
