/* reply.h: generated tokens to a message, as they come. Nothing that is added to the message is taken back, and what it
 * ends up as does not depend on how the text was cut into tokens. docs/replies.md has the rules. */
#pragma once

#include "text/chat/format.h"
#include "text/message.h"

/* All is borrowed, and only read. Zeroes give plain text. */
struct reply_rules {
    struct chat_format format;
    enum reply_start start;
    struct json_object *tools; /* in OpenAI's shape. Without any, nothing is a call */
    const struct str *stops;   /* valid UTF-8, and not empty */
    size_t stop_count;
    bool continues;         /* the reply continues a part that already has text in the prompt */
    bool endless;           /* do not end when the model begins another speaker's turn */
    bool one_call;          /* end after the first tool call */
    bool streams_arguments; /* a call is added once its name is known, and may stay incomplete */
    bool constrained;       /* a grammar rules out mistakes, so only a call in its proper form and place counts */
    bool formatted;         /* the content is one value, inside which nothing is a marker */
};

struct reply;

struct reply *reply_new(const struct reply_rules *rules, struct message *message);
void reply_free(struct reply *reply); /* accepts NULL */

/* Each adds one token: the bytes of an ordinary one, or the spelling of a special one. They return true once the reply
 * is over, as it is at a stop string. */
bool reply_add(struct reply *reply, struct str piece);
bool reply_add_special(struct reply *reply, struct str spelling);

/* Releases what was held back. `cut` says that the model had more to say, so that a call is not taken for whole. */
void reply_finish(struct reply *reply, bool cut);
