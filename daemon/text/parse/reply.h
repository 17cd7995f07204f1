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
    bool continues;   /* the prompt has text of the part that it opens, which the reply goes on from */
    bool endless;     /* it goes on when the model begins another speaker's turn */
    bool one_call;    /* it ends with its first call */
    bool constrained; /* a grammar keeps it from slips, so only a call in its proper form and place is one */
    bool formatted;   /* and its content is one value, inside which nothing is a marker */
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
