/* remote_headers.h: a model's weights as no more than their headers, which are read from the Hub by range. */
#pragma once

#include "store/hub/fetch_many.h"
#include "store/store.h"

/* Adds the start of each of the gathering's entries to `files`, and fills in the rest of the gathering. They are GGUF
 * files if there is a `gguf_header` to measure them by, and else safetensors. A header that cannot be right is left
 * for its reader to report. */
MUST_USE int remote_headers_fetch(const struct hub *hub, const struct listing *listing, struct fetch_batch headers,
                                  measure_fn *gguf_header, struct fileset *files, struct err *err);
