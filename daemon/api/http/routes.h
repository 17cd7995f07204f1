/* routes.h: every path, and what serves it. */
#pragma once

#include "api/http/exchange.h"

struct route_request {
    struct json_object *body; /* of a POST. It is freed in this turn of the loop */
    size_t cost;              /* the memory of that */
    const char *rest;         /* of the path, after a route's that ends in a slash */
};

/* Returns a negative number to have the exchange failed with `err`. Otherwise it answers, now or later. */
typedef int route_fn(struct exchange *exchange, const struct route_request *request, struct err *err);

struct route {
    const char *path;
    route_fn *serve;
    enum { ROUTE_GET, ROUTE_POST } method;
    bool keyless;
};

/* NULL if there is none. */
const struct route *routes_find(const char *path, const char **ret_rest);
