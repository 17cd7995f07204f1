/* message.h: what a model has said. Its parts only grow, and all their text is valid UTF-8. */
#pragma once

#include "proto/util/str.h"

/* The most tool calls in one reply. Any more become content. */
enum { MAX_CALLS = 1024 };

struct tool_call {
    char id[32];
    char *name;
    char *arguments; /* the text of a JSON object */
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

/* Copies the name and the arguments, and makes up an id that no other call has. */
void message_add_call(struct message *message, const char *name, const char *arguments);

/* How much of each part has been sent as deltas. Zero it to start. */
struct message_mark {
    size_t content, reasoning, calls;
};

/* Adds to `delta` what the message has beyond the mark, and moves the mark to its end. */
void message_add_delta(const struct message *message, struct message_mark *mark, struct message *delta);
