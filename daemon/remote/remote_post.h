/* remote_post.h: one POST to another server, whose answer comes back to the loop as it arrives. Each has a thread,
 * since a TLS handshake would stall the loop. No redirect is followed, so the key goes nowhere else. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <uv.h>

struct remote_post;

/* `compose` writes the body, on the POST's own thread. The others are called on the loop, and never from inside a
 * function of this file. `done` is called once, and then the POST is freed. */
struct remote_post_hooks {
    int (*compose)(void *context, struct buf *json, struct err *err);
    void (*take)(void *context, long status, struct str bytes);
    void (*done)(void *context, long status, const struct err *err); /* NULL if the whole answer came */
    void *context;
};

/* Turns a URL as a user types it into the base URL of that server's OpenAI routes. *ret is to be freed. */
MUST_USE int remote_parse_base_url(const char *text, char **ret, struct err *err);

/* Copies its texts. `key` may be NULL. */
MUST_USE int remote_post_start(uv_loop_t *loop, const char *url, const char *key, struct remote_post_hooks hooks,
                               struct remote_post **ret, struct err *err);

/* Closes the connection, which tells the server to stop. `take` is not called again. */
void remote_post_cancel(struct remote_post *post);
