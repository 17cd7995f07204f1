/* auth.h: decides who may use the HTTP server. Any web page can send requests to loopback, so those from a browser get
 * checks of their own. */
#pragma once

#include "api/http/api.h"
#include "api/http/config.h"

struct auth_headers {
    const char *host, *origin, *fetch_site, *content_type, *authorization; /* each is NULL if the request lacks it */
    const char *key; /* the value of the API's own `key_header`, or NULL */
    bool from_owner; /* the connection belongs to the daemon's own user, or to root */
};

/* Both return an error with the status 0 if the request is allowed. */
struct http_error auth_check_source(const struct http_config *config, const struct auth_headers *given);
struct http_error auth_check_key(const struct http_config *config, const struct auth_headers *given);
