/* server.h: the state that all HTTP requests share. Like all of this folder, it is for the loop thread. */
#pragma once

#include "api/call.h"
#include "api/http/config.h"

#include <sys/queue.h>

enum {
    HTTP_MAX_CONNECTIONS = 512,
    HTTP_SPARE_CONNECTIONS = 64 /* accepted only to be sent a 429 */,
    HTTP_STATUS_COUNT = 600
};

struct http_server {
    struct services *services;
    const struct http_config *config;
    uv_async_t wake; /* makes libmicrohttpd run soon */
    bool stopping;
    int origins_logged;
    int sock_diag; /* for caller_of_tcp_socket() */

    LIST_HEAD(, http_connection) connections;
    int connection_count;
    uint64_t accepted;

    LIST_HEAD(, exchange) exchanges;
    size_t held;                           /* the bytes of memory that their bodies take */
    uint64_t responses[HTTP_STATUS_COUNT]; /* a count for each status */
};
