/* web.h: one GET of a URL that a client chose. It sends no credentials but those in the URL. Messages name only the
 * host, since the rest may be a secret. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>
#include <sys/socket.h>

struct web_rules {
    /* Asked before each connection, or NULL. With one, no proxy is used: that would look up names out of its sight. */
    bool (*allows)(const struct sockaddr *address);
    size_t max_bytes; /* after decompression */
    long max_ms;
};

/* Adds to `body`, even if it then fails. Blocks, unless it is cancelled. */
MUST_USE int web_get(const char *url, const struct web_rules *rules, const atomic_bool *cancelled, struct buf *body,
                     struct err *err);
