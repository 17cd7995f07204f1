/* message.h: what a model has said. Its parts only grow, and all their text is valid UTF-8. */
#pragma once

#include "proto/util/str.h"

/* The most tool calls in one reply. Any more become content. */
enum { MAX_CALLS = 1024 };

struct tool_call {
    char id[32];
    char *name;                              /* NULL in a delta that goes on with the last call of the delta before */
    struct buf arguments;                    /* the text of a JSON object, or if `incomplete` its start */
    bool incomplete;                         /* the call is still being written, was cut, or proved unreadable */
    size_t content_before, reasoning_before; /* the bytes of each that its message had when the call began */
};

/* Zero it to start. */
struct message {
    struct buf content, reasoning;
    struct str stop; /* the stop string that ended the reply, borrowed from the request; or empty */
    struct tool_call *calls;
    size_t call_count, call_capacity;
};

#define AUTO_MESSAGE __attribute__((cleanup(message_done)))

void message_done(struct message *message);

/* Adds an incomplete call with no arguments yet, and with an id that no other call has. */
struct tool_call *message_begin_call(struct message *message, struct str name);

/* Drops all calls but the first `count`. */
void message_keep_calls(struct message *message, size_t count);

/* How much of each part has been sent as deltas. Zero it to start. */
struct message_mark {
    size_t content, reasoning, calls;
    size_t arguments; /* of the last of those calls */
};

/* Adds to `delta` what the message has beyond the mark, and moves the mark to its end. */
void message_add_delta(const struct message *message, struct message_mark *mark, struct message *delta);
