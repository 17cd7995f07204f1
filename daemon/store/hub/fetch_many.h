/* fetch_many.h: fetches many small things from the Hub into memory, several at a time: whole files, or the headers of
 * weights. Nothing here is verified. */
#pragma once

#include "store/hub/hub.h"

/* Zero it to start, and free `entries`. */
struct fetch_batch {
    const struct repo_file **entries;
    size_t count, capacity;

    /* NULL fetches whole files. Otherwise it returns how many of a file's bytes are wanted, judging by those that have
     * come, which may be none. It is called again when that many have come, until it wants no more. */
    uint64_t (*measure)(void *context, const struct repo_file *entry, struct str start);

    /* Gets each entry's bytes once they are all there, in any order. */
    int (*deliver)(void *context, const struct repo_file *entry, struct str bytes, struct err *err);
    void *context;
};

void fetch_batch_add(struct fetch_batch *batch, const struct repo_file *entry);

/* An error names the file. */
MUST_USE int fetch_many(const struct hub *hub, const struct listing *listing, const struct fetch_batch *batch,
                        struct err *err);

/* remote_headers.c: Adds the header of each file in the batch to `files`. They are GGUF files if there is a
 * `gguf_header` to measure them by, and otherwise safetensors. A malformed header is left for its reader to report. */
MUST_USE int remote_headers_fetch(const struct hub *hub, const struct listing *listing, struct fetch_batch headers,
                                  measure_fn *gguf_header, struct fileset *files, struct err *err);
