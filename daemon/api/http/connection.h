/* connection.h: one connection, beyond what libmicrohttpd does for it. That counts any byte as a sign of life, and
 * closes a socket on bytes that it has not read, which resets it before a client that is still sending has seen its
 * error. */
#pragma once

#include "api/caller.h"
#include "api/http/server.h"

struct http_connection {
    LIST_ENTRY(http_connection) link;
    struct http_server *server;
    int fd;
    uint64_t number; /* unlike any of RPC's clients */
    bool over_limit; /* it came when there were too many */
    bool unread;     /* it was answered before its body had come */
    bool lingering;  /* libmicrohttpd is done with it, and `fd` is ours */
    struct caller caller;
    uv_timer_t deadline;
    uv_poll_t drain;
};

struct http_connection *http_connection_new(struct http_server *server, int fd);

/* While it is expected, all of a request must come within the timeout. */
void http_connection_expect_request(struct http_connection *connection, bool expected);

/* libmicrohttpd will find it closed. */
void http_connection_shut_down(struct http_connection *connection);

/* For when libmicrohttpd is about to close its socket. It is freed, now or once the client has stopped sending. */
void http_connection_release(struct http_connection *connection);

/* Frees those that have been released and are still there. */
void http_connections_close(struct http_server *server);
