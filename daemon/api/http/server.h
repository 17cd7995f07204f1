/* server.h: what all requests over HTTP share. For the loop thread, as all of this folder is. */
#pragma once

#include "api/call.h"
#include "api/http/config.h"

#include <sys/queue.h>

enum {
    HTTP_MAX_CONNECTIONS = 512,
    HTTP_SPARE_CONNECTIONS = 64 /* to be told that there are too many */,
    HTTP_STATUS_COUNT = 600
};

struct http_server {
    struct services *services;
    const struct http_config *config;
    uv_async_t wake; /* has libmicrohttpd run soon */
    bool stopping;
    int origins_logged;
    int sock_diag; /* for caller_of_tcp_socket() */

    LIST_HEAD(, http_connection) connections;
    int connection_count;
    uint64_t accepted;

    LIST_HEAD(, exchange) exchanges;
    size_t held;                           /* the memory of their bodies */
    uint64_t responses[HTTP_STATUS_COUNT]; /* how many have had each status */
};
