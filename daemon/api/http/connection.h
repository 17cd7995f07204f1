/* connection.h: one connection, beyond what libmicrohttpd does for it. That counts any byte as a sign of life, and
 * closes a socket on bytes that it has not read, which resets it before a client that is still sending has seen its
 * error. */
#pragma once

#include "api/caller.h"
#include "api/http/server.h"

struct peer {
    LIST_ENTRY(peer) link;
    struct site *site;
    int fd;
    uint64_t number; /* unlike any of RPC's clients */
    bool surplus;    /* it came when there were too many */
    bool unread;     /* it was answered before its body had come */
    bool lingering;  /* libmicrohttpd is done with it, and `fd` is ours */
    struct caller caller;
    uv_timer_t deadline;
    uv_poll_t drain;
};

struct peer *peer_new(struct site *site, int fd);

/* While it is expected, all of a request must come within the timeout. */
void peer_expect_request(struct peer *peer, bool expected);

/* libmicrohttpd will find it closed. */
void peer_hang_up(struct peer *peer);

/* For when libmicrohttpd is about to close its socket. It is freed, now or once the client has stopped sending. */
void peer_release(struct peer *peer);

/* Frees those that have been released and are still there. */
void peers_close(struct site *site);
