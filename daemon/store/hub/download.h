/* download.h: fills one partial file from the Hub, over several connections. */
#pragma once

#include "store/hub/hub.h"
#include "store/hub/partial.h"

/* `size` is the whole file's. It is complete afterwards, but not yet verified. */
MUST_USE int download(const struct hub *hub, const char *url, uint64_t size, struct partial *partial, struct err *err);
