/* auth.h: who may ask. Any web page can send requests to loopback, so those of a browser are told apart. */
#pragma once

#include "api/http/api.h"
#include "api/http/config.h"

struct auth_headers {
    const char *host, *origin, *fetch_site, *content_type, *authorization; /* each is NULL if the request lacks it */
    const char *key; /* the value of the API's own `key_header`, or NULL */
    bool from_owner; /* the connection belongs to the daemon's own user, or to root */
};

/* These give a refusal with the status 0 to a request that may go on. */
struct http_error auth_check_source(const struct http_config *config, const struct auth_headers *given);
struct http_error auth_check_key(const struct http_config *config, const struct auth_headers *given);
