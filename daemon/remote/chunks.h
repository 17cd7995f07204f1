/* chunks.h: reads another server's stream of OpenAI's chunks, cut anywhere, into a message. */
#pragma once

#include "base/json.h"

enum { CHUNKS_MAX_BYTES = 16 << 20, CHUNKS_MAX_CALLS = 1024 }; /* bytes of an event or a reply */

struct chunked_call {
    int64_t index; /* as that server numbers it */
    struct buf id, name, arguments;
};

/* Zero it to start. */
struct chunks {
    struct buf content, reasoning;
    struct chunked_call *calls;
    size_t call_count, call_capacity;
    char *finish_reason;
    struct json_object *usage;

    struct buf line, event; /* the incomplete line and event */
    size_t kept;            /* the bytes of text and tool calls so far */
};

/* Fails for an event that is an error, or is no chunk. */
MUST_USE int chunks_add(struct chunks *chunks, struct str bytes, struct err *err);
void chunks_done(struct chunks *chunks);

/* Turns a response whose status is not 200 into an error, and returns -1. */
int chunks_error_response(long status, struct str body, struct err *err);
