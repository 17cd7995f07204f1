/* logprobs.h: a choice's logprobs, in either of OpenAI's shapes. They are kept as text, since a tree of them would take
 * twenty times the memory. */
#pragma once

#include "base/json.h"

/* Zero it to start, and set `chat`. */
struct logprobs {
    bool chat;
    struct buf content;                       /* for a chat */
    struct buf tokens, scores, tops, offsets; /* for a text completion */
    size_t offset;                            /* in characters, of the next token */
};

/* Adds a token from the `scores` of a delta. Returns how many bytes that took. */
size_t logprobs_add(struct logprobs *logprobs, struct json_object *pairs);

/* Returns what has been added since the last call, or NULL if that is nothing. */
struct json_object *logprobs_take(struct logprobs *logprobs);

void logprobs_done(struct logprobs *logprobs);
