/* fetch_many.h: fetches many small things from the Hub into memory, several at a time: whole files, or the headers of
 * weights. Nothing here is verified. */
#pragma once

#include "store/hub/hub.h"

/* Zero it to start, and free `entries`. */
struct gathering {
    const struct entry **entries;
    size_t count, capacity;

    /* NULL for whole files. Otherwise how many of an entry's bytes are wanted, judging by its first, which may be none.
     * It is asked again when so many have come, until it wants no more. */
    uint64_t (*measure)(void *context, const struct entry *entry, struct str start);

    /* Gets each entry's bytes once they are all there, in any order. */
    int (*deliver)(void *context, const struct entry *entry, struct str bytes, struct err *err);
    void *context;
};

void gathering_add(struct gathering *gathering, const struct entry *entry);

/* An error names the file. */
MUST_USE int gather(const struct hub *hub, const struct listing *listing, const struct gathering *gathering,
                    struct err *err);
