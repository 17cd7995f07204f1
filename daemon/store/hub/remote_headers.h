/* remote_headers.h: reads only the headers of a model's weight files from the Hub, with range requests. */
#pragma once

#include "store/hub/fetch_many.h"
#include "store/store.h"

/* Adds the header of each file in the batch to `files`. They are GGUF files if there is a `gguf_header` to measure them
 * by, and otherwise safetensors. A malformed header is left for its reader to report. */
MUST_USE int remote_headers_fetch(const struct hub *hub, const struct listing *listing, struct fetch_batch headers,
                                  measure_fn *gguf_header, struct fileset *files, struct err *err);
