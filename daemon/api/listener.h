/* listener.h: accepts the connections of a listening socket. When the process is out of descriptors or memory it
 * pauses, and the clients wait in the socket's backlog. For the loop thread. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct listener;

struct listener_hooks {
    /* Takes the descriptor, which does not block. The client's address is borrowed. */
    void (*on_client)(void *context, int fd, const struct sockaddr *address, socklen_t size);
    bool (*is_full)(void *context); /* may be NULL; clients wait while it is true */
    void *context;
};

/* Takes the listening socket. */
struct listener *listener_start(uv_loop_t *loop, int fd, struct listener_hooks hooks);

/* Frees the listener, and returns its socket, which is still open. */
int listener_stop(struct listener *listener);
