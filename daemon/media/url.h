/* url.h: the bytes of a file that a request carries or points to. It never reads a local path. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>

enum { MEDIA_MAX_BYTES = 256 << 20 };

/* Which addresses an http or https URL may lead to. The environment's proxy is used only with URLS_ANY. */
enum url_policy { URLS_PUBLIC, URLS_ANY, URLS_NONE };

/* These fill a zeroed buffer. The first takes a data, http or https URL, and blocks unless it is cancelled. The second
 * takes a data URL or base64, or else the file itself. Neither gives an empty file. */
MUST_USE int media_from_url(struct str url, enum url_policy url_policy, const atomic_bool *cancelled, struct buf *ret,
                            struct err *err);
MUST_USE int media_from_data(struct str data, struct buf *ret, struct err *err);
