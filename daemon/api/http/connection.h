/* connection.h: adds a deadline and a lingering close to libmicrohttpd's connections. That library restarts its timeout
 * at every byte. It also closes a socket that has unread bytes, which resets the connection before a client that is
 * still sending has seen its error. */
#pragma once

#include "api/caller.h"
#include "api/http/server.h"

struct http_connection {
    LIST_ENTRY(http_connection) link;
    struct http_server *server;
    int fd;
    uint64_t number; /* differs from that of any RPC client */
    bool over_limit; /* it arrived beyond HTTP_MAX_CONNECTIONS */
    bool unread;     /* its request was answered before the body had arrived */
    bool lingering;  /* libmicrohttpd is done with it, and `fd` is ours */
    struct caller caller;
    uv_timer_t deadline;
    uv_poll_t drain;
};

struct http_connection *http_connection_new(struct http_server *server, int fd);

/* Starts or stops the deadline by which a whole request must have arrived. */
void http_connection_expect_request(struct http_connection *connection, bool expected);

/* Shuts the socket down, so that libmicrohttpd finds it closed. */
void http_connection_shut_down(struct http_connection *connection);

/* Call it when libmicrohttpd is about to close the socket. Frees the connection once the client has stopped sending. */
void http_connection_release(struct http_connection *connection);

/* Frees the connections that are still lingering. */
void http_connections_close(struct http_server *server);
