/* remote_post.h: one POST to another server, whose answer comes back to the loop as it arrives. Each has a thread,
 * since a TLS handshake would stall the loop. No redirect is followed, so the key goes nowhere else. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <uv.h>

struct remote_post;

/* `compose` writes the body, on the relay's thread. The others are called later, on the loop, and never from inside a
 * call to the relay. `done` comes once, and then it is freed. */
struct remote_post_hooks {
    int (*compose)(void *context, struct buf *json, struct err *err);
    void (*take)(void *context, long status, struct str bytes);
    void (*done)(void *context, long status, const struct err *err); /* NULL if the whole answer came */
    void *context;
};

/* The address under which a server has OpenAI's routes, from one as a user types it. To be freed. */
MUST_USE int remote_parse_base_url(const char *text, char **ret, struct err *err);

/* Copies its texts. `key` may be NULL. */
MUST_USE int remote_post_start(uv_loop_t *loop, const char *url, const char *key, struct remote_post_hooks hooks,
                               struct remote_post **ret, struct err *err);

/* Hangs up, which is how such a server is told to stop. Nothing more is taken. */
void remote_post_cancel(struct remote_post *post);
