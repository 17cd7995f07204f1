/* route.h: a path and the function that serves it. The table of all routes is in api/routes.c. */
#pragma once

#include "api/http/exchange.h"

struct route_request {
    struct json_object *body; /* for a POST; it is freed in this turn of the loop */
    size_t cost;              /* the bytes of memory that the body takes */
    const char *rest;         /* what follows the route's path, if that ends in a slash */
};

/* Returns a negative number to have the exchange failed with `err`. Otherwise it answers, now or later. */
typedef int route_fn(struct exchange *exchange, const struct route_request *request, struct err *err);

struct route {
    const char *path;
    const struct http_api *api;
    route_fn *serve;
    enum { ROUTE_GET, ROUTE_POST } method;
    bool keyless;
};

/* Returns the route of a path, or NULL. */
const struct route *routes_find(const char *path, const char **ret_rest);

/* The API in whose shape a request for an unknown path is refused. */
extern const struct http_api *const ROUTES_DEFAULT_API;

/* metrics.c: the daemon's figures in Prometheus' text format. */
route_fn metrics_serve;

/* request.c: receives a request, checks who sent it and its size, and passes it to its route. Any step may answer
 * it. */
void http_receive_headers(struct exchange *exchange, const struct route *route, const char *method, const char *path);
void http_receive_body(struct exchange *exchange, struct str more);
void http_receive_end(struct exchange *exchange, const char *path);
