/* route.h: a path and the function that serves it. The table of all routes is in api/routes.c. */
#pragma once

#include "api/http/exchange.h"

struct route_request {
    struct json_object *body; /* NULL for a GET; it is freed in this turn of the loop */
    size_t cost;              /* the bytes of memory that the body takes */
    const char *rest;         /* what the * of the route's path stands for */
};

/* Returns a negative number to have the exchange failed with `err`. Otherwise it answers, now or later. */
typedef int route_fn(struct exchange *exchange, const struct route_request *request, struct err *err);

struct route {
    const char *method; /* "GET" takes HEAD too */
    const char *path;   /* it may end in * */
    route_fn *serve;
    bool keyless;
};

/* Returns the route of a path, or NULL. */
const struct route *routes_find(const char *path, const char **ret_rest);

/* The API in whose shape a request for a path is answered, whether or not that has a route. */
const struct http_api *routes_find_api(const char *path);

/* What to tell a client that asks for a path with no route. */
const char *routes_advice(const char *path);

/* metrics.c: the daemon's figures in Prometheus' text format. */
route_fn metrics_serve;

/* request.c: receives a request, checks who sent it and its size, and passes it to its route. Any step may answer
 * it. */
void http_receive_headers(struct exchange *exchange, const struct route *route, const char *method, const char *path);
void http_receive_body(struct exchange *exchange, struct str more);
void http_receive_end(struct exchange *exchange, const char *path);
